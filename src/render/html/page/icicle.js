// The layer tree at the chosen moment. Each box is as wide as its bytes, and a click opens it up.
const icicleRow = 37, mostIcicleRows = 6;

function drawIcicle() {
  const {root} = state.tree, pixels = $('#icicle').clientWidth, boxes = [];
  let depth = 0;
  const add = (node, row, left, width) => {
    depth = Math.max(depth, row + 1);
    const title = `${node.name || node.label}${node.isOwn ? ' (itself)' : ''}: ${size(totalOf(node))}`;
    const room = width * pixels;
    // A number tells a box from its siblings, so it must not be what is cut off.
    const own = node.name.slice(node.parent?.name.length), isTight = 7 * node.label.length + 12 > room;
    const label = isTight && /^\.[\d{]/.test(own) ? own : node.label;
    boxes.push(element(
        'button', {
          style: `top:${row * icicleRow}px;left:${100 * left}%;width:${100 * width}%`,
          class: node === state.chosen ? 'chosen' : undefined,
          tabindex: room < 40 ? -1 : 0,
          'aria-label': title,
          'data-key': node.order,
          onclick: () => pickNode(node),
          onpointermove: (event) => showTip(
              event, title, [...roleRows(node.held), ...[largestMember(node)].filter(Boolean).map((text) => [text])]),
          onpointerleave: () => showTip(null),
        },
        room > 30 &&
            element(
                'span', {}, label, countOf(node),
                room > 7 * label.length + (node.members.size > 1 ? 108 : 78) &&
                    element('small', {}, size(totalOf(node)))),
        stack(node.held, totalOf(node))));
  };
  const descend = (node, row, left, width, rows) => {
    add(node, row, left, width);
    if (rows === 1 || width * pixels < 40) return;
    for (const child of node.children.slice().sort((a, b) => totalOf(b) - totalOf(a))) {
      const part = width * totalOf(child) / totalOf(node);
      if (!(part * pixels >= 2)) break;
      descend(child, row + 1, left, part, rows - 1);
      left += part;
    }
  };
  let open = state.chosen ?? root;
  while (open.parent && !(open.children.length && totalOf(open))) open = open.parent;
  const above = [];
  for (let node = open.parent; node; node = node.parent) above.unshift(node);
  above.splice(1, above.length - mostIcicleRows);
  above.forEach((node, row) => add(node, row, 0, 1));
  descend(open, above.length, 0, 1, mostIcicleRows);
  fill($('#icicle'), boxes);
  $('#icicle').style.height = `${depth * icicleRow}px`;
}
