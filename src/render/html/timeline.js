// Memory through one kept step. Its axis counts allocations and frees, since events have an order and no time.
const hues = ['weight', 'activation', 'optimizer_state', 'communication', 'gradient', 'workspace'];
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
    const bands = roles.map(({id, name}) => ({name, colour: id, alpha: 1}));
    return {bands, sums: stacked(step, bands.length, (layer, role) => places[role])};
  }
  const parts = state.parts.slice(0, 2 * hues.length).sort((a, b) => a.order - b.order);
  const places = state.tree.leaves.map((leaf) => parts.findIndex((part) => isInside(leaf, part)) + 1);
  const bands = [
    {name: 'the rest', colour: 'other', alpha: 1},
    ...parts.map(({name}, i) => ({name, colour: hues[i % hues.length], alpha: i < hues.length ? 1 : 0.5})),
  ];
  return {bands, sums: stacked(step, bands.length, (layer) => places[layer])};
}

/** What is in view, with only the highest frame of each pixel: its place, and where it begins and ends. */
function columnsOf(chart, step) {
  const columns = [];
  const [first, last] = state.range.map((value) => placeOf(step.frames, (frame) => frame[0], value));
  for (let place = first; place <= last; ++place) {
    const x = Math.round(clamp(chart.x(step.frames[place][0]), chart.left, chart.right)), before = columns.at(-1);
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
    if (room > 28) chart.text(key, (from + to) / 2, y + 9, {align: 'center', colour: 'text', room});
  });
  const phaseAt = (place) => data.phases[frames[place][2]];
  lane(chart.bottom + 5, stretchesOf(columns, phaseAt), (phase) => [phaseColours[phase], 0.3]);
  const layerAt = (place) => phaseAt(place) && state.view.layers[frames[place][1]].name;
  lane(chart.bottom + 24, stretchesOf(columns, layerAt), (name, i) => ['faint', i % 2 ? 0.2 : 0.1]);
  chart.text('phase', chart.left - 8, chart.bottom + 14, {align: 'right'});
  chart.text('layer', chart.left - 8, chart.bottom + 33, {align: 'right'});
}

function plotStep(canvas, step) {
  const {view, chosen} = state, {bands, sums} = bandsOf(step);
  const chart = new Chart(canvas, 330, {bottom: 44});
  const reserved = highest(step.frames.map((frame) => frame[3])), high = Math.max(highest(step.totals), reserved);
  chart.spanX(...state.range);
  chart.spanBytes(Math.max(high, Chart.limitOver(view, high)));
  const columns = columnsOf(chart, step);
  const edge = (bytesAt) => columns.flatMap(({place, from, to}) => [from, to].map((x) => [x, chart.y(bytesAt(place))]));
  const edges = [...bands, 0].map((band, i) => edge((place) => sum(sums[place].subarray(0, i))));
  bands.forEach(({colour, alpha}, i) => chart.area([...edges[i + 1], ...edges[i].slice().reverse()], colour, alpha));
  const legend = bands.filter((band, i) => sums.some((each) => each[i] > 0));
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
  fill(
      $('#timeline .legend'),
      legend.map(
          ({name, colour, alpha}) => element(
              'span', {},
              colour && element('i', {class: 'swatch', style: `background:var(--${colour});opacity:${alpha}`}), name)));
  drawCalls(chart, columns, step);
  chart.limit(view, high);

  const middleOf = (place) => chart.x(step.frames[place][0] + 0.5), cursor = chosenFrame(),
        last = step.frames.length - 1;
  if (cursor >= 0 && middleOf(cursor) >= chart.left) {
    const x = middleOf(cursor);
    chart.line([[x, chart.y(step.totals[cursor])], [x, chart.bottom]], 'text', 1.5);
    chart.dot(x, chart.y(step.totals[cursor]), 'text');
  }
  const hasDied = step.isOpen && endName(view) === 'at death';
  if (hasDied && step.peak !== last)
    chart.flag(middleOf(last), chart.y(step.totals[last]), 'died here', 'alarm', step.peak >= 0);
  if (step.peak >= 0) {
    const diedThere = hasDied && step.peak === last;
    chart.flag(
        middleOf(step.peak), chart.y(view.peak), `peak ${size(view.peak)}${diedThere ? '; died here' : ''}`,
        diedThere ? 'alarm' : 'text');
  }
  return {chart, columns, bands, sums};
}

function zoomTo(from, to) {
  const length = state.step.length, width = clamp(to - from, Math.min(8, length), length);
  const start = clamp((from + to - width) / 2, 0, length - width);
  state.range = [start, start + width];
  drawTimeline();
}

/** Around `middle`, or else the chosen moment. */
function zoomBy(factor, middle) {
  const [from, to] = state.range, ordinal = state.step.frames[chosenFrame()]?.[0] + 0.5;
  middle ??= from <= ordinal && ordinal <= to ? ordinal : (from + to) / 2;
  zoomTo(middle - (middle - from) * factor, middle + (to - middle) * factor);
}

function pickFrame(wanted) {
  const place = clamp(wanted, 0, state.step.frames.length - 1), ordinal = state.step.frames[place][0],
        [from, to] = state.range;
  pickMoment(place);
  if (ordinal < from || ordinal + 1 > to) zoomTo(ordinal - (to - from) / 2, ordinal + (to - from) / 2);
}

function listenToTimeline(canvas, step, {chart, columns, bands, sums}) {
  const placeAt = (x) => columns[placeOf(columns, (column) => column.from, x)].place;
  let drag = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = {x: event.offsetX, picture: chart.pen.getImageData(0, 0, canvas.width, canvas.height)};
  };
  canvas.onpointermove = (event) => {
    if (drag) {
      chart.pen.putImageData(drag.picture, 0, 0);
      chart.box(drag.x, chart.top, event.offsetX - drag.x, chart.bottom - chart.top, 'text', 0.2);
      return showTip(null);
    }
    const place = placeAt(event.offsetX);
    const rows = bands.map(({name, colour}, i) => sums[place][i] > 0 && [[swatch(colour), name], size(sums[place][i])]);
    showTip(
        event, `${size(step.totals[place])}, ${placeInStep(state.view, step.frames[place])}`,
        rows.filter(Boolean).reverse());
  };
  canvas.onpointerup = (event) => {
    if (!drag) return;
    const [from, to] = [drag.x, event.offsetX].sort((a, b) => a - b).map((x) => clamp(x, chart.left, chart.right));
    to - from > 5 ? zoomTo(chart.valueAt(from), chart.valueAt(to)) : pickMoment(placeAt(event.offsetX));
  };
  canvas.onpointercancel = drawTimeline;
  canvas.onpointerleave = () => showTip(null);
  canvas.ondblclick = () => zoomTo(0, step.length);
  canvas.onwheel = (event) => {
    if (!event.ctrlKey) return;  // the page still scrolls
    event.preventDefault();
    zoomBy(event.deltaY > 0 ? 1.25 : 0.8, chart.valueAt(event.offsetX));
  };
  onKeys(canvas, {
    ArrowLeft: (count) => pickFrame(chosenFrame() - count),
    ArrowRight: (count) => pickFrame(chosenFrame() + count),
    Home: () => pickFrame(0),
    End: () => pickFrame(Infinity),
    '+': () => zoomBy(0.5),
    '=': () => zoomBy(0.5),
    '-': () => zoomBy(2),
    0: () => zoomTo(0, step.length),
    p: () => pickMoment('at_peak'),
    P: () => pickMoment('at_peak'),
  });
}

function drawTimeline() {
  const {view, step} = state, canvas = $('#timeline canvas');
  const whyNot = view.split_steps ?
      ' Steps that were settled in parts are not kept; record with a higher LAYERMEM_JOURNAL_EVENTS.' :
      '';
  const hasPeak = view.steps.some(({peak}) => peak >= 0);
  fill($('#timeline .note'), hasPeak ? '' : `The profile does not have the peak's step in full.${whyNot}`);
  for (const part of $('#timeline').querySelectorAll('canvas, .legend, .hint, .controls')) part.hidden = !step;
  if (!step) return;
  const nameOf = ({number, peak, isOpen}) =>
      `Step ${number}${peak >= 0 ? ', peak' : ''}${isOpen ? ', unfinished' : ''}`;
  const stackBy = (byLayer) => () => (state.byLayer = byLayer, drawTimeline());
  fill(
      $('#timeline .controls'),
      choice('Step', view.steps.map((each) => [nameOf(each), each === step, () => pickStep(each)])),
      choice(
          'Stack', [['By role', !state.byLayer, stackBy(false)], ['By layer', Boolean(state.byLayer), stackBy(true)]]),
      choice('Zoom', [
        ['Zoom in', undefined, () => zoomBy(0.4)], ['Out', undefined, () => zoomBy(2.5)],
        ['All', undefined, () => zoomTo(0, step.length)]
      ]));
  listenToTimeline(canvas, step, plotStep(canvas, step));
  const [from, to] = state.range.map(Math.round);
  const thinned = step.frames.length < step.length ? ', thinned to the highest and last of each stretch' : '';
  fill(
      $('#timeline .hint'),
      `Allocations and frees ${from} to ${to - 1} of ${step.length - 1}, in order${thinned}. ` +
          'Click a moment to see its holders, and drag to zoom. Keys: ← → + − 0 P.');
}
