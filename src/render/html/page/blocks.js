// The blocks of the chosen moment and layer, by the lines that made them.
const blocksAtFirst = 10;

/** Sums entries by role and site, and where there is no site, by row of the tree. The largest come first. */
function joined(entries) {
  const sums = new Map();
  for (const [layer, role, bytes, site, count, shape = ''] of entries) {
    const leaf = state.tree.leaves[layer], key = `${role} ${site} ${site ? '' : leaf?.order}`;
    const each =
        sums.get(key) ?? sums.set(key, {key, role, site, bytes: 0, count: 0, shape, leaves: new Map()}).get(key);
    each.bytes += bytes;
    each.count += count;
    each.leaves.set(leaf, (each.leaves.get(leaf) ?? 0) + bytes);
    if (each.shape !== shape) each.shape = 'various';
  }
  return [...sums.values()]
      .filter(({bytes}) => bytes > 0)
      .sort((a, b) => (a.role < 0) - (b.role < 0) || b.bytes - a.bytes);
}

/** A step has every block but no shapes. The lists of the peak and the end have shapes, but only the largest blocks. */
function blocksOfChoice() {
  const {view, step, moment, tree, chosen} = state, lists = view.lists[moment], frame = step ? chosenFrame() : -1;
  const isChosen = ([layer]) => !chosen || isInside(tree.leaves[layer], chosen);
  const listed = lists && joined((chosen ? lists.blocks : lists.sites).filter(isChosen));
  if (frame < 0) return listed ?? [];
  const shifts = [];
  for (const each of step.frames.slice(0, frame + 1))
    forShifts(each, (...shift) => isChosen(shift) && shifts.push(shift));
  const byKey = new Map(listed?.map((each) => [each.key, each]));
  const traced = joined(shifts), leavesOf = new Map(traced.map(({key, leaves}) => [key, leaves]));
  if (listed && !chosen) return listed.map((each) => ({...each, leaves: leavesOf.get(each.key) ?? each.leaves}));
  return traced.map((each) => byKey.get(each.key)?.bytes === each.bytes ? byKey.get(each.key) : each);
}

/** The deepest node that has all of those leaves that hold anything. */
function holderOf(leaves) {
  const holding = [...leaves].filter(([leaf, bytes]) => bytes > 0).map(([leaf]) => leaf);
  let node = holding[0];
  while (node?.parent && !holding.every((leaf) => isInside(leaf, node))) node = node.parent;
  return node?.parent && (node.isOwn || node.name !== state.whole.prefix) && node;
}

function drawBlocks() {
  const {view, chosen, tree} = state, whole = totalOf(chosen ?? tree.root);
  const all = blocksOfChoice().filter(({role}) => role >= 0),
        shown = all.slice(0, state.showsAllBlocks ? rowsAtFirst : blocksAtFirst);
  const label = ({name, isOwn}) => !isOwn ? shortName(name) :
      name === state.whole.prefix         ? '(itself)' :
                                            `${shortName(name)} (itself)`;
  const pick = (node) => node && element('button', {onclick: () => pickNode(node), title: node.name}, label(node));
  const hasShapes = shown.some(({shape}) => shape && shape !== 'various');
  const columns = [
    ['shape', ({shape}) => hasShapes && shape],
    ['made by', ({site}) => view.sites[site][0]],
    ['layer', ({leaves}) => pick(holderOf(leaves))],
    ['at', ({site}) => site > 0 && element('span', {title: view.sites[site][2]}, view.sites[site][1])],
  ].filter(([heading, cell]) => shown.some(cell));
  const row = (each) => {
    const {id, name} = roles.find(({index}) => index === each.role);
    return element(
        'tr', {}, element('td', {title: exact(each.bytes)}, size(each.bytes)),
        element('td', {}, share(each.bytes, whole)),
        element('td', {}, swatch(id), name, each.count > 1 && ` ×${each.count}`),
        columns.map(([heading, cell]) => element('td', {}, cell(each))));
  };
  const rest = whole - sum(shown.map(({bytes}) => bytes));
  const more = shown.length < all.length && !state.showsAllBlocks ?
      element('button', {onclick: () => (state.showsAllBlocks = true, drawBlocks())}, 'Show more') :
      'smaller blocks';
  fill(
      $('#blocks h3'), `Largest ${nameOfMoment()[0]} `,
      chosen && element('span', {}, `in ${chosen.name}${chosen.isOwn ? ' (itself)' : ''}`));
  fill($('#blocks thead'), shown.length && element('tr', {}, [
                             'size', '', 'role', ...columns.map(([heading]) => heading)
                           ].map((text) => element('th', {}, text))));
  fill(
      $('#blocks tbody'), shown.map(row),
      rest > 0 && shown.length &&
          element(
              'tr', {}, element('td', {title: exact(rest)}, size(rest)), element('td', {}, share(rest, whole)),
              element('td', {colspan: columns.length + 1}, more)));
  fill(
      $('#blocks .hint'),
      whole === 0 ? 'It holds nothing then. ' :
                    !shown.length && 'The profile does not list its blocks for that moment. ',
      view.no_sites && `There are no sites, since ${view.no_sites}.`);
}
