// What the reader chooses, and what is drawn again for it.
function nameOfMoment() {
  const {view, moment, step} = state, at = view.peak_at;
  if (moment === 'at_peak') return ['at the peak', `step ${at.step}, ${describe(at.layer, at.phase)}`];
  if (moment === 'live') return [endName(view), endName(view) === 'at the end' ? '' : view.where];
  const when = moment === step.failure ? 'as a request failed' : `at moment ${step.frames[moment][0]}`;
  return [when, `step ${step.number}, ${placeInStep(view, step.frames[moment])}`];
}

function drawHolders() {
  const {view, moment, step, tree} = state, [when, where] = nameOfMoment();
  fill($('#holders h2'), `${size(totalOf(tree.root))} held ${when} `, element('span', {}, where));
  const option = (label, name) => [label, moment === name, () => pickMoment(name)];
  const options =
      [option('At the peak', 'at_peak'), option(endName(view).replace(/./, (c) => c.toUpperCase()), 'live')];
  const failed = view.steps.filter(({failure}) => failure >= 0).at(-1);
  const pickFailure = () => (showStep(failed), pickMoment(failed.failure));
  if (failed) options.splice(1, 0, ['At the failure', step === failed && moment === step.failure, pickFailure]);
  fill($('#holders .controls'), choice('Moment', options));
  drawIcicle();
  drawTable();
  drawBlocks();
  drawSegments();
}

/** A search is among single layers. */
function chooseTree() {
  const tree = state.isUnfolded || isSearching() ? state.whole : state.folded;
  if (tree !== state.tree) Object.assign(state, {tree, chosen: null});
}

function showStep(step) { Object.assign(state, {step, range: step && [0, step.length]}); }

function pickMoment(moment) {
  const isThere = (step) => moment === 'at_peak' ? step.peak >= 0 : moment === 'live' && step.isOpen;
  const step = state.view.steps.find(isThere);
  if (step && step !== state.step) showStep(step);
  setMoment(moment);
  drawTimeline();
  drawHolders();
}

function pickStep(step) {
  showStep(step);
  pickMoment(step.totals.indexOf(highest(step.totals)));
}

/** A second click lets it go. The icicle, the table and the timeline all show it. */
function pickNode(node) {
  const next = node === state.chosen ? node.parent : node;
  state.chosen = next.parent && next;
  for (let above = state.chosen?.parent; above; above = above.parent) above.isOpen = true;
  showTip(null);
  drawTimeline();
  drawHolders();
  const row = $('#layers .chosen'), scroll = $('#holders .scroll');
  const offset = row && row.getBoundingClientRect().top - scroll.getBoundingClientRect().top;
  if (row && (offset < 30 || offset > scroll.clientHeight - 60)) scroll.scrollTop += offset - scroll.clientHeight / 2;
}

function drawRanks() {
  const {heat, tensors, ranks} = state.space;
  $('#heat').hidden = !heat?.rows.length;
  $('#grid').hidden = !tensors.length || ranks.length < 2;
  $('#ranks').hidden = $('#heat').hidden && $('#grid').hidden;
  $('#ranks').classList.toggle('many', ranks.length > 8);
  drawHeat();
  drawGrid();
}

function drawAll() {
  if (state.view.peak_at) {
    drawTimeline();
    drawHolders();
  }
  drawRanks();
  drawTrend();
}

function pickView(space, view) {
  for (const key of Object.keys(state)) delete state[key];
  const whole = treeOf(view, ({name}) => name);
  const folded = view.layers.some(({family}) => family) ? treeOf(view, ({name, family}) => family ?? name) : whole;
  Object.assign(state, {space, view, whole, folded, sort: {id: 'total', direction: -1}});
  chooseTree();
  for (const step of view.steps) prepare(view, step);
  showStep(view.steps.find(({peak}) => peak >= 0) ?? view.steps.at(-1));
  setMoment('at_peak');
  for (const tree of [whole, folded]) {
    tree.parts = partsOf(tree.root);
    for (const node of tree.nodes) node.isOpen = totalOf(node) > 0.3 * view.peak;
  }

  document.title = `${space.title} · layermem`;
  fill($('#title'), space.title);
  const views = data.spaces.flatMap(
      (each) => each.views.map(
          (its) =>
              [`${each.name}, rank ${its.rank}${isDead(its) ? ', died' : ''}`, its === view,
               () => pickView(each, its)]));
  fill($('#views'), views.length > 1 && choice('Space and rank', views));
  const warnings =
      [...data.warnings, view.step_count === 0 && `No step has ended on rank ${view.rank}, so there is no trend.`];
  fill($('#warnings'), warnings.map((text) => text && element('p', {class: 'warning'}, text)));
  $('#timeline').hidden = $('#holders').hidden = $('#segments').hidden = !view.peak_at;
  drawSummary();
  drawAll();
}

const darkness = matchMedia('(prefers-color-scheme: dark)');
const setTheme = (isDark) => document.documentElement.classList.toggle('dark', isDark);
setTheme(darkness.matches);
darkness.onchange = () => (setTheme(darkness.matches), drawAll());
$('#theme').onclick = () => (setTheme(undefined), drawAll());
$('#search').oninput = () => (chooseTree(), drawAll());
onresize = drawAll;
if (hasLeak) $('#timeline').before($('#trend'));
pickView(data.spaces[0], data.spaces[0].views[0]);
