// Ranks by layers. A column is one rank, or the highest of several.
const largestRows = 16;

function rowsOfHeat() {
  const {heat, peaks} = state.space;
  const found = heat.rows.filter((row) => searched(row.name));
  for (const row of found) row.most ??= highest(row.cells);
  const largest = new Set(found.slice().sort((a, b) => b.most - a.most).slice(0, largestRows));
  const cells = heat.rows[0].cells.map((cell, i) => highest(peaks.slice(i * heat.width, (i + 1) * heat.width)));
  return [
    {name: 'peak of the rank', cells, most: highest(cells)}, ...found.filter((row) => state.heatAll || largest.has(row))
  ];
}

function drawHeat() {
  const {heat, ranks} = state.space, canvas = $('#heat canvas');
  if ($('#heat').hidden) return;
  const set = (key, value) => () => (state[key] = value, drawHeat());
  const both = (label, key, off, on) =>
      choice(label, [[off, !state[key], set(key, false)], [on, Boolean(state[key]), set(key, true)]]);
  fill(
      $('#heat .controls'),
      heat.rows.length > largestRows && both('Rows', 'heatAll', `Largest ${largestRows}`, `All ${heat.rows.length}`),
      both('Shade', 'heatRelative', 'Shade by bytes', 'Within each layer'));

  const rows = rowsOfHeat(), count = rows[0].cells.length, first = 26,
        height = clamp(Math.floor(1000 / rows.length), 1, 21);
  const topOf = (row) => row === 0 ? 0 : first + (row - 1) * height;
  const left = Math.min(canvas.clientWidth / 3, 24 + 6.6 * highest(rows.map(({name}) => name.length)));
  const chart = new Chart(
      canvas, topOf(rows.length) + 24,
      {left, top: 0, bottom: 24, right: Math.max(0, canvas.clientWidth - left - 260 * count)});
  chart.spanX(0, count);
  const width = chart.x(1) - left, gap = width > 8 && height > 8 ? 1 : 0,
        most = highest(rows.slice(1).map((row) => row.most));
  rows.forEach(({name, cells, most: own}, row) => {
    const y = topOf(row), tall = row === 0 ? 21 : height;
    if (tall > 11 || (row - 1) % Math.ceil(16 / height) === Math.floor(8 / height)) {
      chart.text(
          name, left - 8, y + tall / 2,
          {align: 'right', colour: 'text', room: left - 10, weight: row === 0 ? 600 : 400});
    }
    // Lower cells first, so that where several share a pixel, the highest is seen.
    const columns = cells.map((bytes, column) => column).filter((column) => cells[column] >= 0);
    if (width < 1) columns.sort((a, b) => cells[a] - cells[b]);
    for (const column of columns) {
      const bytes = cells[column], x = Math.round(chart.x(column)),
            wide = Math.max(1, Math.round(chart.x(column + 1)) - x - gap);
      const shade = row === 0 || state.heatRelative ? (bytes / (own || 1)) ** 3 : Math.sqrt(bytes / most);
      if (width < 1) chart.box(x, y, wide, tall, 'card');
      chart.box(x, y, wide, tall - gap, 'accent', 0.07 + 0.93 * shade);
      if (width > 62 && tall > 14)
        chart.text(size(bytes), x + width / 2, y + tall / 2, {align: 'center', colour: shade > 0.62 ? 'card' : 'text'});
    }
  });
  const every = Math.max(1, roundStep(72 / width));
  for (let column = 0; column < count; column += every) {
    const x = chart.x(column + 0.5);
    if (x < canvas.clientWidth - 28)
      chart.text(`rank ${ranks[column * heat.width]}`, x, chart.bottom + 13, {align: 'center'});
  }

  const tell = ([row, column]) => {
    const own = ranks.slice(column * heat.width, (column + 1) * heat.width), bytes = rows[row].cells[column];
    const who = own.length > 1 ? `the highest of ranks ${own[0]} to ${own.at(-1)}` : `rank ${own[0]}`;
    return `${rows[row].name}, ${who}: ${bytes < 0 ? 'no such layer' : `${size(bytes)} (${exact(bytes)})`}`;
  };
  const inRange = ([row, column]) => [clamp(row, 0, rows.length - 1), clamp(column, 0, count - 1)];
  const cell = state.heatCell && inRange(state.heatCell);
  if (cell) {
    const [x, y, tall] = [chart.x(cell[1]), topOf(cell[0]), cell[0] === 0 ? 21 : height];
    chart.line([[x, y], [x + width, y], [x + width, y + tall], [x, y + tall], [x, y]], 'alarm', 2);
  }
  const leftOut = heat.left_out ? ` The ${counted(heat.left_out, 'smallest layer')} are left out.` : '';
  const joined = heat.width > 1 ? ` A column is the highest of ${heat.width} ranks.` : '';
  fill(
      $('#heat .hint'),
      cell ? tell(cell) : `A stronger shade is more. The search above narrows the rows.${joined}${leftOut}`);
  const cellAt = ({offsetX, offsetY}) =>
      inRange([Math.floor((offsetY - first) / height) + 1, Math.floor(chart.valueAt(offsetX))]);
  const move = (down, across) => (steps) =>
      set('heatCell', cell ? [cell[0] + down * steps, cell[1] + across * steps] : [0, 0])();
  canvas.onpointermove = (event) => showTip(event, tell(cellAt(event)));
  canvas.onpointerleave = () => showTip(null);
  canvas.onclick = (event) => set('heatCell', cellAt(event))();
  onKeys(canvas, {ArrowLeft: move(0, -1), ArrowRight: move(0, 1), ArrowUp: move(-1, 0), ArrowDown: move(1, 0)});
}
