// The peak in a few words, and what would lower it.
const hasLeak = data.findings.some(([kind]) => kind === 'leak');
const remedies = {
  activation: 'Checkpoint those layers, lower the batch, or split each sample over more ranks.',
  activation_gradient: 'They shrink with the batch, and with each rank\'s part of the sample.',
  optimizer_state: 'Shard it over the ranks, or use an optimizer with less state.',
  weight: 'Shard them over the ranks, or keep them in a narrower type.',
  gradient: 'Shard them over the ranks, or apply and free each as backward makes it.',
  workspace: 'Cap the library\'s workspace, or choose an algorithm that needs less.',
  communication: 'Use smaller buckets, prefetch less, or split more coarsely.',
  other: 'It has no role. Put a call or region around the code that allocates it, or declare it.',
  undecided: 'Its call was still open, so it may be scratch or a result.',
};

/** The one or two nodes that say best where the bytes are. */
function mainHolders(node, weightOf, whole) {
  const children = node.children.filter(weightOf).sort((a, b) => weightOf(b) - weightOf(a));
  if (!children.length) return [node];
  if (weightOf(children[0]) >= 0.7 * whole) return mainHolders(children[0], weightOf, whole);
  return node.parent?.parent && weightOf(children[0]) < 0.25 * whole ? [node] : children.slice(0, 2);
}

function adviceOn({id, index, name}, root) {
  const weightOf = (node) => node.held[index];
  const named =
      mainHolders(root, weightOf, weightOf(root)).map((node) => `${size(weightOf(node))} in ${shortName(node.name)}`);
  const text = `${share(weightOf(root), totalOf(root))} of the peak, with ${named.join(' and ')}. `;
  return element('li', {}, element('b', {}, swatch(id), name), element('span', {}, text + remedies[id]));
}

/** The tree must be at the peak. */
function drawSummary() {
  const {space, view, tree: {root}} = state;
  const at = view.peak_at;
  const bySize =
      roles.filter(({index}) => root.held[index] > 0).sort((a, b) => root.held[b.index] - root.held[a.index]);
  const entry = ({id, index, name}) => element(
      'span', {'data-role': id, title: exact(root.held[index])}, swatch(id), `${name} `,
      element('b', {}, size(root.held[index])), element('small', {}, ` ${share(root.held[index], view.peak)}`));
  const range = new Set([space.peaks.reduce((a, b) => Math.min(a, b)), highest(space.peaks)].map(size));
  const spread = space.ranks.length > 1 ? [`The ${space.ranks.length} ranks peak at ${[...range].join(' to ')}`] : [];
  fill(
      $('#summary'),
      at ?
          [
            element(
                'div', {class: 'peak', title: exact(view.peak)}, element('small', {}, `Peak, ${space.name}`),
                size(view.peak)),
            element(
                'div', {class: 'where'}, `Rank ${view.rank}, step ${at.step}, `,
                element('b', {}, describe(at.layer, at.phase))),
            stack(root.held, view.peak),
            element('div', {class: 'legend'}, bySize.map(entry)),
          ] :
          element('div', {class: 'where'}, space.verdict),
      [...at ? spread : [], ...view.levels].map((text) => element('p', {class: 'levels'}, text)));

  const findings = data.findings.map(
      ([kind, text]) => element('li', {class: 'finding'}, element('b', {}, kind), element('span', {}, text)));
  const large = bySize.filter(({index}, place) => place === 0 || root.held[index] >= 0.15 * view.peak);
  const advice = large.slice(0, findings.length ? 2 : 3).map((role) => adviceOn(role, root));
  const onLeaks = element(
      'li', {}, element('b', {}),
      element('span', {}, 'Mend that first: look for a list, a log or a graph that keeps something of each step.'));
  fill($('#advice ul'), hasLeak ? [...findings, onLeaks] : [...advice, ...findings]);
  $('#advice').hidden = !$('#advice li');
}
