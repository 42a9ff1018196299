// Choosing a step, zooming into it, and picking a moment.
function zoomTo(from, to) {
  const length = state.step.length, width = clamp(to - from, Math.min(2, length), length);
  const start = clamp((from + to - width) / 2, 0, length - width);
  state.range = [start, start + width];
  drawTimeline();
}

/** Around `middle`, or else the chosen moment. */
function zoomBy(factor, middle) {
  const [from, to] = state.range, x = middleOf(state.step, chosenFrame());
  middle ??= from <= x && x <= to ? x : (from + to) / 2;
  zoomTo(middle - (middle - from) * factor, middle + (to - middle) * factor);
}

function pickFrame(wanted) {
  const place = clamp(wanted, 0, state.step.frames.length - 1), x = middleOf(state.step, place),
        [from, to] = state.range;
  pickMoment(place);
  if (x < from || x > to) zoomTo(x - (to - from) / 2, x + (to - from) / 2);
}

function listenToTimeline(canvas, step, {chart, columns, bands, sums}) {
  const placeAt = (x) => columns[placeOf(columns, (column) => column.from, x)].place;
  let drag = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = {x: event.offsetX};
  };
  canvas.onpointermove = (event) => {
    if (drag) {
      plotStep(canvas, step);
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
  const hasPeak = view.steps.some(({peak}) => peak >= 0);
  fill($('#timeline .note'), hasPeak ? '' : 'The profile does not have the peak\'s step.');
  for (const part of $('#timeline').querySelectorAll('canvas, .legend, .hint, .controls')) part.hidden = !step;
  if (!step) return;
  const nameOf = ({number, peak, isOpen, name: given}) => {
    const name = given ? given :
        !isOpen        ? `Step ${number}` :
               view.state === 'finished' ? 'After the last step' :
                                           `Step ${number}, unfinished`;
    return peak >= 0 ? `${name}, peak` : name;
  };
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
  const [from, to] = framesInView(step).map((place) => step.frames[place][0]), count = step.frames.at(-1)[0];
  const thinned = step.frames.length <= count ? ', thinned to the highest and last of each stretch' : '';
  fill(
      $('#timeline .hint'),
      `Allocations and frees ${from} to ${to} of ${count}${thinned}: in order, the larger ones wider. ` +
          (step.left_out ?
               `In the hatched stretches, the profile leaves out ${
                   counted(step.left_out, 'event')}, and keeps the blocks of their edges and highest moments. ` :
               '') +
          'Click a moment to see its holders, and drag to zoom. Keys: ← → + − 0 P.');
}
