// What is shown, and the layer tree with what each node holds at the chosen moment.
const state = {};

const totalOf = (node) => sum(node.held);
const isInside = (node, ancestor) => Boolean(node) && (node === ancestor || isInside(node.parent, ancestor));

/** Dots in the names give the tree. A layer with children gets one more, for its own bytes. */
function treeOf(view) {
  const nodes = [], byName = new Map(), subtrees = new Map(view.subtrees);
  const add = (name, label, parent) => {
    const node = {name, label, parent, children: [], type: '', order: nodes.length, max: subtrees.get(name)};
    parent?.children.push(node);
    nodes.push(node);
    return node;
  };
  const root = add('', 'all layers', null);
  const nodeOf = (name) => {
    if (!byName.has(name)) {
      const dot = name.startsWith('(') ? -1 : name.lastIndexOf('.');
      byName.set(
          name, dot > 0 ? add(name, name.slice(dot + 1) || name, nodeOf(name.slice(0, dot))) : add(name, name, root));
    }
    return byName.get(name);
  };
  const leaves = view.layers.map((layer) => nodeOf(layer.name)).map((node, i) => {
    node.type = view.layers[i].type;
    const leaf = node.children.length ? Object.assign(add(node.name, '(itself)', node), {isOwn: true}) : node;
    return Object.assign(leaf, {type: node.type, max: view.layers[i].max});
  });
  for (const node of nodes) {
    if (/^\d+$/.test(node.label) && node.parent !== root) node.label = `${node.parent.label}.${node.label}`;
  }
  const models = root.children.filter(({name}) => !name.startsWith('('));
  return {root, nodes, leaves, prefix: models.length === 1 && `${models[0].name}.`};
}

/** Calls `take(layer, role, bytes)` for each shift of a frame. */
function forShifts(frame, take) {
  for (let i = 4; i < frame.length; i += 3) take(frame[i], frame[i + 1], frame[i + 2]);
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
const shortName = (name) =>
    state.tree.prefix && name.startsWith(state.tree.prefix) ? name.slice(state.tree.prefix.length) : name;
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
  const {view, tree, step} = state;
  state.moment = moment === step?.peak ? 'at_peak' : moment;
  for (const node of tree.nodes) node.held = data.roles.map(() => 0);
  if (typeof moment === 'number') {
    for (const frame of step.frames.slice(0, moment + 1)) {
      forShifts(frame, (layer, role, bytes) => tree.leaves[layer].held[role] += bytes);
    }
  } else {
    view.layers.forEach((layer, i) => layer[moment].forEach((bytes, role) => tree.leaves[i].held[role] += bytes));
  }
  for (const node of tree.nodes.slice(1).reverse()) node.held.forEach((bytes, role) => node.parent.held[role] += bytes);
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
  return root.children.flatMap(parts).sort((a, b) => totalOf(b) - totalOf(a));
}
