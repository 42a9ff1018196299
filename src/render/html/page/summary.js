// The peak in a few words, and what would lower it.
const hasLeak = data.findings.some(([kind]) => kind === 'leak');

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
                'div', {class: 'peak', title: exact(view.peak)},
                element('small', {}, `${data.is_predicted ? 'Predicted peak' : 'Peak'}, ${space.name}`),
                size(view.peak)),
            element(
                'div', {class: 'where'}, `Rank ${view.rank}, step ${at.step}, `,
                element('b', {}, describe(at.layer, at.phase)),
                at.activity && `, in ${at.activity.replace('setup', 'set-up')}`),
            stack(root.held, view.peak),
            element('div', {class: 'legend'}, bySize.map(entry)),
          ] :
          element('div', {class: 'where'}, space.verdict),
      [view.steady, view.activities, ...at ? spread : [], ...view.readings].map(
          (text) => element('p', {class: 'readings'}, text)));

  const findings = data.findings.map(
      ([kind, text]) => element('li', {class: 'finding'}, element('b', {}, kind), element('span', {}, text)));
  const hints = view.hints.map(
      ([role, label, text]) =>
          element('li', {}, element('b', {}, role && [swatch(role), label]), element('span', {}, text)));
  fill($('#advice ul'), view.hints.some(([role]) => !role) ? [...findings, ...hints] : [...hints, ...findings]);
  $('#advice').hidden = !$('#advice li, #advice table');
}
