// Each rank's shard of one tensor, where it lies. Two split dimensions are drawn, and any others make panels.
function dimensionName(dimension, count) {
  return {5: 'NCDHW', 4: 'NCHW'}[count]?.[dimension] ?? `dimension ${dimension}`;
}

function tileOf([rank, index, local, stored, bytes, halo], [down, across], side) {
  const {ranks, peaks} = state.space, peak = peaks[placeOf(ranks, (each) => each, rank)];
  const rim = (dimension) => stored[dimension] > local[dimension] ?
      Math.max(1, Math.round(side * (1 - local[dimension] / stored[dimension]) / 2)) :
      0;
  const shape = local.join('×'), ofHalo = halo ? `${size(halo)} halo, ${share(halo, bytes)}` : 'no halo';
  const title = `Rank ${rank}: ${shape}, stored as ${stored.join('×')}; ${size(bytes)}; ${ofHalo}; peak ${size(peak)}`;
  const place = across === undefined ? '' : `grid-area:${(index[down] ?? 0) + 1}/${index[across] + 1};`;
  const lines =
      side >= 120 ? [shape, size(bytes), ofHalo, `peak ${size(peak)}`].map((text) => element('span', {}, text)) : [];
  return element(
      'div', {
        class: rank === state.view.rank ? 'tile worst' : 'tile',
        style: `${place}height:${side}px;padding:${rim(down)}px ${
            rim(across ?? local.findIndex((extent, i) => stored[i] > extent))}px`,
        role: 'img',
        'aria-label': title,
        onpointermove: (event) => showTip(event, title),
        onpointerleave: () => showTip(null),
      },
      element('div', {}, side >= 32 && element('b', {}, side >= 120 ? `rank ${rank}` : `${rank}`), lines));
}

function drawGrid() {
  const {tensors} = state.space;
  if ($('#grid').hidden) return;
  const tensor = tensors[state.tensor ?? 0], {counts, shards} = tensor;
  const onchange = (event) => (state.tensor = event.target.selectedIndex, drawGrid());
  fill(
      $('#grid .controls'),
      element(
          'select', {onchange, 'aria-label': 'Tensor', 'data-key': 'tensor'},
          tensors.map((each) => element('option', {selected: each === tensor ? '' : undefined}, each.name))));

  const split = counts.map((count, dimension) => dimension).filter((dimension) => counts[dimension] > 1);
  const fits = ([, index]) =>
      index.length === counts.length && index.every((place, i) => 0 <= place && place < counts[i]);
  const isPlaced = split.length > 0 && split.every((i) => counts[i] <= 4096) && shards.every(fits);
  const [down, across] = !isPlaced ? [] : split.length > 1 ? split.slice(-2) : [undefined, split[0]];
  const room = $('#grid .panels').clientWidth;
  const side =
      clamp(Math.floor(Math.min(Math.sqrt(room * 380 / shards.length), room / (counts[across] ?? 1))) - 3, 8, 184);
  // Ranks with the same shard are replicas, as in data parallelism.
  const panels = new Map(), seen = new Map();
  for (const shard of shards) {
    const index = shard[1], replica = isPlaced ? (seen.get(`${index}`) ?? 0) + 1 : 1;
    seen.set(`${index}`, replica);
    const slices = isPlaced ? split.slice(0, -2).map((i) => `${dimensionName(i, counts.length)} = ${index[i]}`) : [];
    const name = [...slices, ...replica > 1 ? [`replica ${replica}`] : []].join(', ');
    if (!panels.has(name)) panels.set(name, []);
    panels.get(name).push(tileOf(shard, [down, across], side));
  }
  const columns = isPlaced ? counts[across] : Math.max(1, Math.min(shards.length, Math.floor(room / (side + 3))));
  fill(
      $('#grid .panels'),
      [...panels].map(
          ([name, tiles]) => element(
              'figure', {}, panels.size > 1 && element('figcaption', {}, name || 'replica 1'),
              element('div', {class: 'tiles', style: `grid-template-columns:repeat(${columns},${side}px)`}, tiles))));
  const axes = [[across, 'across'], [down, 'down']]
                   .filter(([i]) => i !== undefined)
                   .map(([i, way]) => `${dimensionName(i, counts.length)} runs ${way}`)
                   .join(', and ');
  fill(
      $('#grid .hint'),
      isPlaced ? `${axes}. ` : 'In order of rank, since the program did not say where each shard lies. ',
      shards.some((shard) => shard[5]) && [swatch('communication'), 'The rim is the halo, to scale. '],
      `Rank ${state.view.rank} is shaded.`);
}
