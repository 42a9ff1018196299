// Memory through one kept step. Its axis counts allocations and frees, which have an order and no time.
const hues = [
  'weight', 'activation', 'optimizer_state', 'communication', 'gradient', 'workspace', 'activation_gradient',
  'pale-blue', 'brown', 'pale-green', 'violet', 'pale-red'
];
const phaseColours = {
  setup: 'other',
  forward: 'activation',
  backward: 'gradient',
  optimizer: 'optimizer_state',
  recompute: 'communication'
};

/** For each frame, the sums of the bands that `bandOf(layer, role)` sorts bytes into. */
function stacked(step, count, bandOf) {
  const now = new Float64Array(count);
  return step.frames.map(
      (frame) => (forShifts(frame, (layer, role, bytes) => now[bandOf(layer, role)] += bytes), now.slice()));
}

function bandsOf(step) {
  if (!state.byLayer) {
    const places = data.roles.map((id) => roles.findIndex((role) => role.id === id));
    const bands = roles.map(({id, name}) => ({name, colour: id}));
    return {bands, sums: stacked(step, bands.length, (layer, role) => places[role])};
  }
  const parts = state.tree.parts.slice(0, hues.length).sort((a, b) => a.order - b.order);
  const places = state.tree.leaves.map((leaf) => [...parts, state.tree.root].findIndex((part) => isInside(leaf, part)));
  const bands =
      parts.map(({name, isOwn}, i) => ({name: shortName(name) + (isOwn ? ' (itself)' : ''), colour: hues[i]}));
  bands.push({name: 'the rest', colour: 'other'});
  return {bands, sums: stacked(step, bands.length, (layer) => places[layer])};
}

/** What is in view, with only the highest frame of each pixel: its place, and where it begins and ends. */
function columnsOf(chart, step) {
  const columns = [];
  const [first, last] = framesInView(step);
  for (let place = first; place <= last; ++place) {
    const x = Math.round(clamp(chart.x(step.edges[place]), chart.left, chart.right)), before = columns.at(-1);
    if (before?.from !== x) {
      if (before) before.to = x;
      columns.push({place, from: x, to: chart.right});
    } else if (step.totals[place] > step.totals[before.place]) {
      before.place = place;
    }
  }
  return columns;
}

/** Stretches of columns with one key. A gap between two equal keys belongs to them. */
function stretchesOf(columns, keyOf) {
  const stretches = [];
  for (const {place, from, to} of columns) {
    const key = keyOf(place);
    if (key === undefined) continue;
    stretches.at(-1)?.key === key ? stretches.at(-1).to = to : stretches.push({key, from, to});
  }
  return stretches;
}

function drawCalls(chart, columns, {frames}) {
  const lane = (y, stretches, paint) => stretches.forEach(({key, from, to}, i) => {
    chart.box(from, y, to - from, 17, ...paint(key, i));
    const room = to - from - 6;
    if (room > 12) chart.text(key, (from + to) / 2, y + 9, {align: 'center', colour: 'text', room, whole: true});
  });
  const phaseAt = (place) => data.phases[frames[place][2]];
  lane(chart.bottom + 5, stretchesOf(columns, phaseAt), (phase) => [phaseColours[phase], 0.3]);
  // Where the layers are too many to name, the parts of the model stand for them.
  const leafAt = (place) => phaseAt(place) && state.whole.leaves[frames[place][1]];
  const named = (nameOf) => stretchesOf(columns, (place) => leafAt(place) && shortName(nameOf(leafAt(place))));
  const layers = named((leaf) => leaf.name), isCrowded = layers.length > (chart.right - chart.left) / 30;
  const partOf = (leaf) => state.whole.parts.find((part) => isInside(leaf, part))?.top ?? leaf.name;
  lane(chart.bottom + 24, isCrowded ? named(partOf) : layers, (name, i) => ['faint', i % 2 ? 0.2 : 0.1]);
  chart.text('phase', chart.left - 8, chart.bottom + 14, {align: 'right'});
  chart.text('layer', chart.left - 8, chart.bottom + 33, {align: 'right'});
}

function plotStep(canvas, step) {
  const {view, chosen} = state, {bands, sums} = bandsOf(step);
  const chart = new Chart(canvas, 330, {bottom: 44});
  const reserved = highest(step.frames.map((frame) => frame[3])), high = Math.max(highest(step.totals), reserved);
  chart.spanX(...state.range);
  chart.spanBytes(Math.max(high, Chart.limitOver(view, high)), 6);
  const columns = columnsOf(chart, step);
  const edge = (bytesAt) => columns.flatMap(({place, from, to}) => [from, to].map((x) => [x, chart.y(bytesAt(place))]));
  const edges = [...bands, 0].map((band, i) => edge((place) => sum(sums[place].subarray(0, i))));
  bands.forEach(({colour}, i) => chart.area([...edges[i + 1], ...edges[i].slice().reverse()], colour));
  const legend = bands.filter((band, i) => sums.some((each) => each[i] > 0));
  for (const [first, last] of step.thinned) chart.hatch(chart.x(step.edges[first]), chart.x(step.edges[last + 1]));
  if (step.thinned.length) legend.push({name: '▨ thinned'});
  if (reserved) {
    chart.line(edge((place) => step.frames[place][3]), 'faint', 1.5, [4, 3]);
    legend.push({name: '┄ reserved by pools'});
  }
  if (chosen) {
    const inside = state.tree.leaves.map((leaf) => +isInside(leaf, chosen)),
          own = stacked(step, 2, (layer) => inside[layer]);
    for (const [colour, width] of [['card', 4], ['text', 2]]) chart.line(edge((place) => own[place][1]), colour, width);
    legend.push({name: `━ ${chosen.name}`});
  }
  fill($('#timeline .legend'), legend.map(({name, colour}) => element('span', {}, colour && swatch(colour), name)));
  drawCalls(chart, columns, step);
  chart.limit(view, high);

  const xOf = (place) => chart.x(middleOf(step, place)), cursor = chosenFrame();
  if (cursor >= 0 && xOf(cursor) >= chart.left) {
    const x = xOf(cursor);
    chart.line([[x, chart.y(step.totals[cursor])], [x, chart.bottom]], 'text', 1.5);
    chart.dot(x, chart.y(step.totals[cursor]), 'text');
  }
  const death = deathIn(view, step), how = view.failure ? `could not get ${size(view.failure.bytes)}` : 'died here';
  const flag = (place, ...label) => place >= 0 && chart.flag(xOf(place), chart.y(step.totals[place]), ...label);
  // The peak is often just before the death, and then one label tells of both.
  const isNear = death >= 0 && step.peak >= 0 && Math.abs(xOf(death) - xOf(step.peak)) < 160 &&
      step.totals[death] > 0.9 * view.peak;
  flag(step.peak, isNear ? '' : `peak ${size(view.peak)}`);
  flag(death, isNear ? `peak ${size(view.peak)}; ${how}` : how, 'alarm');
  return {chart, columns, bands, sums};
}
