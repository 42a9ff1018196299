// What is shown, and the layer tree with what each node holds at the chosen moment.
const state = {};

const totalOf = (node) => sum(node.held);
const isInside = (node, ancestor) => Boolean(node) && (node === ancestor || isInside(node.parent, ancestor));

const parentOf = (name) => name.startsWith('(') ? '' : name.slice(0, Math.max(0, name.lastIndexOf('.')));
const isBelow = (name, ancestor) => ancestor !== '' && name.startsWith(`${ancestor}.`);

/** Without an ancestor's name, but for its last part where the rest would start with a number. */
function labelUnder(name, ancestor) {
  while (isBelow(name, ancestor) && /^[\d*{]/.test(name.slice(ancestor.length + 1))) ancestor = parentOf(ancestor);
  return isBelow(name, ancestor) ? name.slice(ancestor.length + 1) : name;
}

/**
 * Dots in the names give the tree. A layer with children gets one more, for its own bytes. A node's `members` are the
 * layers or subtrees that it stands for, each with the places of its layers.
 */
function treeOf(view, nameOf) {
  const make = (name, parent) => {
    const node = {name, parent, children: [], type: '', members: new Map()};
    parent?.children.push(node);
    return node;
  };
  const join = (node, member, place) =>
      (node.members.get(member) ?? node.members.set(member, []).get(member)).push(place);
  const root = make('', null), byName = new Map([['', root]]), owns = new Map();
  const nodeOf = (name) => byName.get(name) ?? byName.set(name, make(name, nodeOf(parentOf(name)))).get(name);
  const leaves = view.layers.map((layer) => nodeOf(nameOf(layer))).map((node, place) => {
    const layer = view.layers[place];
    for (let above = node, name = layer.name; above.parent; above = above.parent, name = parentOf(name))
      join(above, name, place);
    node.type ||= layer.type;
    if (!node.children.length) return node;
    if (!owns.has(node)) owns.set(node, Object.assign(make(node.name, node), {isOwn: true, type: node.type}));
    join(owns.get(node), layer.name, place);
    return owns.get(node);
  });

  const nodes = [], subtrees = new Map(view.subtrees), isUsed = (node) => node.max !== 0;
  const measure = (node) => {
    node.children.forEach(measure);
    const maxima =
        [...node.members].map(([name, [place]]) => node.children.length ? subtrees.get(name) : view.layers[place].max);
    node.max = node.parent && node.children.length && !node.children.some(isUsed) ? 0 :
        maxima.some((bytes) => bytes !== undefined)                               ? highest(maxima) :
                                                                                    undefined;
  };
  // A node with one child gives way to it. The layers that never held anything stay, unseen, for the frames to name.
  const finish = (node) => {
    Object.assign(
        node, {order: nodes.length, label: node.parent ? labelUnder(node.name, node.parent.name) : 'all layers'});
    if (node.isOwn) node.label = node.name === node.parent.name ? '(itself)' : node.label;
    nodes.push(node);
    node.children = node.children.flatMap((child) => {
      const idle = [], top = child.name;
      for (let used; (used = child.children.filter(isUsed)).length === 1;) {
        idle.push(...child.children.filter((each) => each !== used[0]));
        if (used[0].isOwn) used[0].isOwn = false;
        child = used[0];
      }
      return [Object.assign(child, {top}), ...idle];
    });
    for (const child of node.children) finish(Object.assign(child, {parent: node}));
  };
  measure(root);
  finish(root);
  const models = root.children.filter((node) => node.children.length && node.members.size === 1 && isUsed(node));
  return {root, nodes, leaves, prefix: models.length === 1 ? models[0].name : ''};
}

/** Calls `take(layer, role, bytes, site, blocks)` for each shift of a frame. */
function forShifts(frame, take) {
  for (let i = 4; i < frame.length; i += 5) take(frame[i], frame[i + 1], frame[i + 2], frame[i + 3], frame[i + 4]);
}

/** Adds each frame's total and its edges on the axis, and finds the run's peak. */
function prepare(view, step) {
  let total = 0;
  step.totals = step.frames.map((frame) => (forShifts(frame, (layer, role, bytes) => total += bytes), total));
  step.peak = step.number === view.peak_at?.step ? step.totals.indexOf(view.peak) : -1;
  // An optimizer makes thousands of tiny blocks, which would take most of an even axis.
  const jumps = step.totals.map((bytes, i) => i === 0 ? 0 : Math.sqrt(Math.abs(bytes - step.totals[i - 1])));
  const mean = sum(jumps) / jumps.length || 1;
  step.edges = [0];
  for (const jump of jumps) step.edges.push(step.edges.at(-1) + 0.05 + jump / mean);
  step.length = step.edges.at(-1);
  step.isOpen = step.number > view.step_count;
}

const middleOf = (step, place) => (step.edges[place] + step.edges[place + 1]) / 2;
const framesInView = (step) => state.range.map((x) => Math.min(placeOf(step.edges, Number, x), step.frames.length - 1));
/** Without the model's own name, where it is the only one. */
const shortName = (name) => labelUnder(name, state.whole.prefix);
const placeInStep = (view, frame) => describe(view.layers[frame[1]].name, data.phases[frame[2]]);
const isDead = (view) => !['running', 'finished'].includes(view.state);
// After a request has failed, the program may free much on its way out.
const endName = (view) => view.state === 'running' ? 'now' : isDead(view) && !view.failure ? 'at death' : 'at the end';

/** The frame in which the rank died, or -1. */
function deathIn(view, step) {
  if (!step?.isOpen || !isDead(view)) return -1;
  return !view.failure ? step.frames.length - 1 : view.failure.is_here ? step.failure : -1;
}

/** `moment` is 'at_peak', 'live', or the place of a frame in the step that is shown. */
function setMoment(moment) {
  const {view, step} = state, held = view.layers.map(() => data.roles.map(() => 0));
  state.moment = moment === step?.peak ? 'at_peak' : moment;
  if (typeof moment === 'number') {
    for (const frame of step.frames.slice(0, moment + 1))
      forShifts(frame, (layer, role, bytes) => held[layer][role] += bytes);
  }
  state.held = typeof moment === 'number' ? held : view.layers.map((layer) => layer[moment]);
  for (const {nodes, leaves} of new Set([state.whole, state.folded])) {
    const add = (node, more) => more.forEach((bytes, role) => node.held[role] += bytes);
    for (const node of nodes) node.held = data.roles.map(() => 0);
    leaves.forEach((leaf, place) => add(leaf, state.held[place]));
    for (const node of nodes.slice(1).reverse()) add(node.parent, node.held);
  }
}

const countOf = (node) => node.members.size > 1 && element('small', {class: 'count'}, `×${node.members.size}`);

/** For a family: which member holds the most at the chosen moment. */
function largestMember(node) {
  if (node.members.size < 2 || !totalOf(node)) return '';
  const sums = [...node.members].map(([name, places]) => [name, sum(places.map((place) => sum(state.held[place])))]);
  const [name, bytes] = sums.reduce((a, b) => b[1] > a[1] ? b : a), pattern = node.name.split('.');
  if (bytes * sums.length === totalOf(node)) return `each ${size(bytes)}`;
  const parts = name.split('.'), differs = (part, i) => part !== pattern[i];
  const member = parts.slice(0, parts.findLastIndex(differs) + 1).join('.');
  return `largest ${labelUnder(member, parts.slice(0, parts.findIndex(differs)).join('.'))}: ${size(bytes)}`;
}

/** The frame of the chosen moment, or -1 if it is in no frame of this step. */
function chosenFrame() {
  const {moment, step, view} = state;
  if (moment === 'at_peak') return step.peak;
  if (moment === 'live') return step.isOpen && step.totals.at(-1) === view.live ? step.frames.length - 1 : -1;
  return moment;
}

/** Nodes that part the tree, the heaviest first. A node with much of the whole gives way to its children. */
function partsOf(root) {
  const parts = (node) =>
      node.children.length && totalOf(node) > 0.4 * totalOf(root) ? node.children.flatMap(parts) : [node];
  return root.children.flatMap(parts)
      .filter((node) => totalOf(node) >= totalOf(root) / 100)
      .sort((a, b) => totalOf(b) - totalOf(a));
}
