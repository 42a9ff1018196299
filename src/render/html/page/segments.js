// A pool's segments at the peak and at a failure: end to end at one scale, in rows like lines of text.
const segmentRows = 12, segmentRowHeight = 24;

/** Each with its label. The latest failure comes last. */
function layoutsOf(view) {
  const peak = view.steps.find(({layouts}) => layouts.at_peak),
        failed = view.steps.findLast(({failure}) => failure >= 0);
  return [
    peak && {label: 'At the peak', when: 'at the peak', ...peak.layouts.at_peak},
    failed?.layouts.failure &&
        {label: 'At the failure', when: `as a request for ${size(failed.request)} failed`, ...failed.layouts.failure},
  ].filter(Boolean);
}

const roleOf = (piece) => roles.find(({index}) => index === piece[5]);

function nameOfSegment([bytes, free, stream, isPrivate, isExpandable]) {
  const traits = [isExpandable && 'expandable', isPrivate && 'in a private pool', stream > 0 && `stream ${stream}`];
  return [size(bytes), ...traits.filter(Boolean)].join(', ');
}

function nameOfPiece(piece) {
  const [, , bytes, count, layer, , site] = piece, [operator, line] = state.view.sites[site];
  const whose = [roleOf(piece).name, shortName(state.view.layers[layer].name), operator, line].filter(Boolean);
  return `${size(bytes)} ${count > 1 ? `in ${count} blocks, the largest ` : ''}${whose.join(', ')}`;
}

/** Every piece and gap, in order, with its place among the bytes of all segments. */
function piecesAndGapsOf(layout) {
  const stretches = [];
  let start = 0;
  for (const segment of layout.segments) {
    let end = 0;
    const gapTo = (offset) => offset - end >= 512 && stretches.push({segment, from: start + end, bytes: offset - end});
    for (const piece of segment[5]) {
      gapTo(piece[0]);
      stretches.push({segment, from: start + piece[0], bytes: piece[1], piece});
      end = piece[0] + piece[1];
    }
    gapTo(segment[0]);
    segment.from = start;
    start += segment[0];
  }
  return stretches;
}

const nameOfStretch = ({piece, bytes}) => piece ? nameOfPiece(piece) : `${size(bytes)} free`;

/** Returns a function from a point to its place among the bytes. */
function plotSegments(canvas, layout, stretches, marked) {
  const chart = new Chart(canvas, segmentRows * segmentRowHeight, {left: 1, right: 2, top: 0, bottom: 0});
  const perRow = sum(layout.segments.map(([bytes]) => bytes)) / segmentRows, height = segmentRowHeight - 6;
  chart.spanX(0, perRow);
  const forRows = (from, bytes, draw) => {
    for (let row = Math.floor(from / perRow); row < segmentRows && row * perRow < from + bytes; ++row) {
      const [left, right] = [from, from + bytes].map((place) => chart.x(clamp(place - row * perRow, 0, perRow)));
      draw(left, row * segmentRowHeight + 3, right - left);
    }
  };
  for (const {from, bytes, piece} of stretches) {
    const isDim = piece && state.chosen && !isInside(state.tree.leaves[piece[4]], state.chosen);
    forRows(from, bytes, (x, y, width) => {
      chart.box(x, y, width, height, piece ? roleOf(piece).id : 'line', isDim ? 0.2 : piece ? 1 : 0.5);
      if (width > 4) chart.box(x, y, 0.5, height, 'card');
    });
  }
  for (const {from, 0: bytes} of layout.segments) {
    if (chart.x(bytes) - chart.left > 3)
      forRows(from, 1, (x, y) => chart.box(x - 0.75, y - 3, 1.5, height + 6, 'text'));
  }
  layout.holes.forEach(
      ([segment, offset, bytes], i) => forRows(layout.segments[segment].from + offset, bytes, (x, y, width) => {
        chart.text(
            `${i + 1}`, x + width / 2, y + height / 2,
            {align: 'center', colour: 'alarm', weight: 600, room: width - 2, whole: true});
      }));
  for (const {from, bytes} of marked) {
    forRows(
        from, bytes,
        (x, y, width) =>
            chart.line([[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]], 'alarm', 2));
  }
  return (x, y) => Math.floor(y / segmentRowHeight) * perRow + clamp(chart.valueAt(x), 0, perRow - 1);
}

function drawHoles(layout, mark) {
  const row = ([place, offset, bytes, pins], i) => {
    const segment = layout.segments[place];
    const marks = [[offset, bytes], ...pins].map(([from, bytes]) => ({from: segment.from + from, bytes}));
    const pinned = pins.map((pin) => element('div', {}, swatch(roleOf(pin).id), nameOfPiece(pin)));
    return element(
        'tr', {onpointerenter: () => mark(marks), onpointerleave: () => mark([])}, element('td', {}, `${i + 1}`),
        element('td', {title: exact(bytes)}, size(bytes)), element('td', {}, nameOfSegment(segment)),
        element('td', {}, pins.length ? pinned : 'nothing: the segment is empty'));
  };
  const headings = ['', 'hole', 'in a segment of', 'pinned by'].map((text) => element('th', {}, text));
  fill($('#segments thead'), layout.holes.length && element('tr', {}, headings));
  fill($('#segments tbody'), layout.holes.map(row));
}

function drawSegments() {
  const layouts = layoutsOf(state.view), canvas = $('#segments canvas');
  $('#segments').hidden = !layouts.length;
  if (!layouts.length) return;
  const layout = layouts[state.layout ?? (state.view.failure?.is_here ? layouts.length - 1 : 0)];
  const stretches = piecesAndGapsOf(layout), mark = (marked) => plotSegments(canvas, layout, stretches, marked);
  const placeAt = mark([]);
  drawHoles(layout, mark);

  const empty = layout.empty > 0 ? `, ${size(layout.empty)} of that in empty segments` : '';
  fill(
      $('#segments h2'), `${size(layout.reserved)} in ${counted(layout.count, 'segment')} ${layout.when} `,
      element('span', {title: exact(layout.free)}, `${size(layout.free)} free${empty}`));
  const option = (each, i) => [each.label, each === layout, () => (state.layout = i, drawSegments())];
  fill($('#segments .controls'), layouts.length > 1 && choice('Segments', layouts.map(option)));
  const shown = roles.filter(({index}) => stretches.some(({piece}) => piece?.[5] === index));
  fill(
      $('#segments .legend'),
      [...shown, {id: 'line', name: 'free'}].map(({id, name}) => element('span', {}, swatch(id), name)));
  fill(
      $('#segments .hint'),
      layout.count > layout.segments.length && `Only the ${layout.segments.length} largest are drawn. `,
      'A dark line starts each segment. A pool cannot give back a segment that holds any block, unless it is ' +
          'expandable. Point at a block to see its layer, or use ← →.');

  let current = -1;
  const move = (count) => {
    const stretch = stretches[current = clamp(current + count, 0, stretches.length - 1)];
    mark([stretch]);
    fill($('#segments .hint'), `${nameOfStretch(stretch)}; in a segment of ${nameOfSegment(stretch.segment)}`);
  };
  if (!stretches.length) return;
  onKeys(canvas, {ArrowLeft: (count) => move(-count), ArrowRight: move});
  canvas.onpointermove = (event) => {
    const stretch = stretches[placeOf(stretches, ({from}) => from, placeAt(event.offsetX, event.offsetY))];
    showTip(
        event, nameOfStretch(stretch),
        [['its segment', nameOfSegment(stretch.segment)], ['free in it', size(stretch.segment[1])]]);
  };
  canvas.onpointerleave = () => showTip(null);
}
