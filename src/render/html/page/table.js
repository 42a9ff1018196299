// The table of holders: a tree, or a flat list of each layer's own bytes.
const rowsAtFirst = 250;

const isSearching = () => $('#search').value.trim() !== '';
const searched = (...texts) => texts.join(' ').toLowerCase().includes($('#search').value.trim().toLowerCase());

/** As in the text: the peak's own unit, with hundredths for the parts of a few GiB. */
function tableUnit(peak) {
  const unit = unitOf(peak), hasHundredths = unit.size >= 2 ** 30 && peak < 10 * unit.size;
  const cell = (bytes) => {
    const value = bytes / unit.size;
    if (hasHundredths && value < 0.995) return value < 0.005 ? '<0.01' : value.toFixed(2);
    return value < 0.05 ? '<0.1' : unit.show(bytes);
  };
  return {name: unit.name, cell};
}

function columnsOfTable() {
  const {view, tree} = state;
  const isUsed = ({index}) => tree.root.held[index] > 0 || view.layers.some((layer) => layer.at_peak[index] > 0);
  return [
    ...data.roles.map((id) => roles.find((role) => role.id === id))
        .filter(isUsed)
        .map(({id, index, name}) => ({id, heading: [swatch(id), name], of: (node) => node.held[index]})),
    {id: 'total', heading: 'total', of: totalOf},
    {id: 'max', heading: 'most ever', of: (node) => node.max},
  ];
}

/** Each is a node and its depth. */
function rowsOfTable(columns, isFlat) {
  const {id, direction} = state.sort, column = columns.find((each) => each.id === id);
  const names = new Intl.Collator('en', {numeric: true});
  const compare =
      column ? (a, b) => (column.of(a) ?? 0) - (column.of(b) ?? 0) : (a, b) => names.compare(a.name, b.name);
  const sorted = (nodes) => nodes.filter((node) => node.max !== 0 || totalOf(node))
                                .sort((a, b) => direction * compare(a, b) || a.order - b.order);
  if (isFlat)
    return sorted([...new Set(state.tree.leaves.filter(
                      (leaf, place) => searched(leaf.name, state.view.layers[place].family, leaf.type)))])
        .map((node) => [node, 0]);
  const below = (parent, depth) =>
      sorted(parent.children.filter((node) => node.max !== undefined || totalOf(node)))
          .flatMap((node) => [[node, depth], ...node.isOpen ? below(node, depth + 1) : []]);
  return below(state.tree.root, 0);
}

function headOfTable(columns, unit, prefix) {
  const cell = ({id, heading}) => {
    const isOn = state.sort.id === id;
    const onclick = () => {
      state.sort = {id, direction: isOn ? -state.sort.direction : id === 'name' ? 1 : -1};
      drawTable();
    };
    const order = state.sort.direction > 0 ? 'ascending' : 'descending';
    return element(
        'th', {'aria-sort': isOn ? order : undefined}, element('button', {onclick, 'data-key': id}, heading));
  };
  const cells =
      [{id: 'name', heading: `layer${prefix && ` in ${prefix}`}; sizes in ${unit.name}`}, ...columns].map(cell);
  cells.splice(-1, 0, element('th', {colspan: 2}, 'share'));
  return element('tr', {}, cells);
}

function drawTable() {
  const {root, nodes, prefix} = state.tree, columns = columnsOfTable(), isSearch = isSearching();
  const isFlat = state.isFlat || isSearch, rows = rowsOfTable(columns, isFlat);
  const unit = tableUnit(state.view.peak);
  const longest = highest(rows.map(([node]) => totalOf(node)));
  const figures = (tag, node, bar) => {
    const cells = columns.map(({id, of}) => {
      const bytes = of(node);
      return element(
          tag,
          {'data-column': id, class: bytes ? undefined : 'none', title: bytes === undefined ? undefined : exact(bytes)},
          bytes           ? unit.cell(bytes) :
              bytes === 0 ? '·' :
                            '');
    });
    cells.splice(
        -1, 0, element(tag, {class: 'none'}, share(totalOf(node), totalOf(root))), element(tag, {class: 'share'}, bar));
    return cells;
  };
  const fold = (node) => !node.children.length ? element('span', {class: 'fold'}) :
                                                 element(
                                                     'button', {
                                                       class: 'fold',
                                                       'aria-expanded': Boolean(node.isOpen),
                                                       'aria-label': `Children of ${node.name}`,
                                                       'data-key': `fold${node.order}`,
                                                       onclick: () => (node.isOpen = !node.isOpen, drawTable()),
                                                     },
                                                     node.isOpen ? '▾' : '▸');
  const row = ([node, depth]) => element(
      'tr', {class: node === state.chosen ? 'chosen' : undefined, 'data-layer': node.name},
      element(
          'td', {style: `padding-left:${4 + 16 * Math.min(depth, 12)}px`, title: node.name},
          element(
              'div', {class: 'name'}, !isFlat && fold(node),
              element(
                  'button', {onclick: () => pickNode(node), 'data-key': node.order},
                  isFlat ? labelUnder(node.name, prefix) : node.label),
              countOf(node), element('small', {}, (isFlat || /[*{]/.test(node.label)) && largestMember(node)),
              element('small', {class: 'type'}, node.type))),
      figures('td', node, stack(node.held, longest)));

  const shown = state.showsAll ?
      rows :
      rows.slice(0, Math.max(rowsAtFirst, rows.findIndex(([node]) => node === state.chosen) + 1));
  const wide = (...content) => element('tr', {}, element('td', {colspan: columns.length + 3}, content));
  const more = element(
      'button', {onclick: () => (state.showsAll = true, drawTable())}, `Show ${rows.length - shown.length} more`);
  fill($('#layers thead'), headOfTable(columns, unit, isFlat ? prefix : ''));
  fill(
      $('#layers tbody'), shown.map(row), shown.length < rows.length && wide(more),
      !rows.length && wide('No layer matches.'));
  const found = {held: data.roles.map((id, role) => sum(rows.map(([node]) => node.held[role])))};
  const total = isSearch ? [counted(rows.length, 'layer'), found] : ['total', root];
  fill($('#layers tfoot'), element('tr', {}, element('th', {}, total[0]), figures('th', {held: total[1].held})));

  const setFlat = (flat) => () => ($('#search').value = '', state.isFlat = flat, chooseTree(), drawAll());
  const setUnfolded = (isOn) => () => ($('#search').value = '', state.isUnfolded = isOn, chooseTree(), drawAll());
  const isFolded = state.tree === state.folded;
  const openAll = (isOpen) => () => (nodes.forEach((node) => node.isOpen = isOpen), drawTable());
  const hasTree = nodes.some(({name}) => parentOf(name));
  fill(
      $('#table-controls'),
      hasTree && !isFlat &&
          choice('Open', [['Expand all', undefined, openAll(true)], ['Collapse all', undefined, openAll(false)]]),
      state.folded !== state.whole &&
          choice(
              'Families', [['Families', isFolded, setUnfolded(false)], ['Each layer', !isFolded, setUnfolded(true)]]),
      hasTree && choice('Layout', [['Tree', !isFlat, setFlat(false)], ['Flat', Boolean(isFlat), setFlat(true)]]));
}
