// Memory and the monitors' metrics, step by step. In a long run an entry covers several steps.
const middleStep = ([first, count]) => first + (count - 1) / 2;
const stepsOf = ([first, count]) => count > 1 ? `Steps ${first} to ${first + count - 1}` : `Step ${first}`;

function amount(value, unit) {
  if (unit === 'bytes' && value >= 0) return size(Math.round(value));
  if (unit === 'us') return amount(value / 1e6, 's');
  if (unit === 's' && value !== 0 && Math.abs(value) < 1) return amount(value * 1e3, 'ms');
  return `${+ value.toPrecision(3)}${unit === '%' ? '' : ' '}${unit.length > 3 ? '' : unit}`;
}

/** A value that is null leaves a gap. */
function drawCurve(chart, entries, values, colour) {
  const pieces = [[]];
  values.forEach(
      (value, i) =>
          value === null ? pieces.push([]) : pieces.at(-1).push([chart.x(middleStep(entries[i])), chart.y(value)]));
  for (const points of pieces.filter((each) => each.length)) {
    chart.area([[points[0][0], chart.y(0)], ...points, [points.at(-1)[0], chart.y(0)]], colour, 0.1);
    chart.line(points, colour, 2);
    if (values.length <= 40 || points.length === 1)
      for (const [x, y] of points) chart.dot(x, y, colour, 2.5);
  }
}

function drawMetric(canvas, {unit, values}, last) {
  const {windows} = state.view, chart = new Chart(canvas, 96, {top: 6, bottom: 20});
  chart.spanX(0.5, last + 0.5);
  if (unit === 'bytes') {
    chart.spanBytes(highest(values), 2);
  } else {
    chart.spanY(
        -highest(values.map((value) => -value)), highest(values), 1, (value) => value ? amount(value, unit) : '0', 2);
  }
  chart.ticks(1, last, String, 4);
  drawCurve(chart, windows, values, 'accent');
  canvas.onpointerleave = () => showTip(null);
  canvas.onpointermove = (event) => {
    const place = placeOf(windows, (entry) => entry[0] - 0.5, chart.valueAt(event.offsetX));
    showTip(event, `${stepsOf(windows[place])}: ${values[place] === null ? 'n/a' : amount(values[place], unit)}`);
  };
}

function drawMetrics(last) {
  const {metrics} = state.view;
  const caption = ({name, owner, unit, values}) => {
    const text = ` ${owner ? `${owner}, ` : ''}up to ${amount(highest(values), unit)}`;
    return element('figcaption', {title: name + text}, element('b', {}, name), text);
  };
  const figures =
      metrics.map((metric) => element('figure', {}, caption(metric), element('canvas', {'aria-hidden': true})));
  fill($('#trend .metrics'), figures);
  metrics.forEach((metric, i) => drawMetric(figures[i].lastChild, metric, last));
}

function plotTrend() {
  const {view} = state, {series, peak_at: at} = view, canvas = $('#trend canvas');
  const hasDied = isDead(view) && view.failure?.is_here !== false, last = Math.max(view.step_count + hasDied, at.step);
  const chart = new Chart(canvas, 220);
  chart.spanX(0.5, last + 0.5);
  chart.spanBytes(Math.max(view.peak, Chart.limitOver(view, view.peak)));
  chart.ticks(1, last, (step) => `step ${step}`);
  drawCurve(chart, series, series.map((entry) => entry[2]), 'weight');
  drawCurve(chart, series, series.map((entry) => entry[3]), 'activation');
  chart.limit(view, view.peak);
  if (hasDied) {
    const x = chart.x(view.step_count + 1), held = view.failure?.live ?? view.live;
    chart.line([[x, chart.y(held)], [x, chart.bottom]], 'alarm', 1.5, [3, 3]);
    chart.dot(x, chart.y(held), 'alarm', 4);
    chart.text(`died with ${size(held)}`, x - 8, chart.bottom - 12, {align: 'right', colour: 'alarm', weight: 600});
  }
  chart.flag(chart.x(at.step), chart.y(view.peak), `peak ${size(view.peak)}`);

  const tell = (entry) => `${stepsOf(entry)}: peak ${size(entry[2])}, and ${size(entry[3])} at the end`;
  const entry = series[state.entry];
  if (entry) chart.box(chart.x(middleStep(entry)), chart.top, 1, chart.bottom - chart.top, 'text');
  fill($('#trend .hint'), entry && tell(entry));
  const move = (way) => (count) => {
    state.entry = clamp((state.entry ?? -way) + way * count, 0, series.length - 1);
    plotTrend();
  };
  onKeys(canvas, {ArrowLeft: move(-1), ArrowRight: move(1)});
  canvas.onpointerleave = () => showTip(null);
  canvas.onpointermove = (event) =>
      showTip(event, tell(series[placeOf(series, (each) => each[0] - 0.5, chart.valueAt(event.offsetX))]));
}

function drawTrend() {
  const {view} = state, hasMemory = view.series.length > 0 && Boolean(view.peak_at);
  $('#trend').hidden = !hasMemory && !view.metrics.length;
  $('#trend canvas').hidden = !hasMemory;
  const key = (colour, text) => element('span', {}, swatch(colour), text);
  fill($('#trend .legend'), hasMemory && [key('weight', 'peak of the step'), key('activation', 'held at its end')]);
  if (hasMemory) plotTrend();
  drawMetrics(view.step_count);
}
