// The data, and small helpers. A user's text only ever becomes a text node or an attribute.
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($('#data').textContent);

// What lasts comes first, so that what comes and goes lies on top of it.
const roles =
    'other weight optimizer_state gradient kv_cache communication activation activation_gradient workspace undecided'
        .split(' ')
        .map((id) => ({id, index: data.roles.indexOf(id), name: data.headings[data.roles.indexOf(id)]}));

const sum = (values) => values.reduce((a, b) => a + b, 0);
const highest = (values) => values.reduce((a, b) => Math.max(a, b ?? a), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
const exact = (bytes) => counted(bytes, 'byte');
const share = (part, whole) => part > 0 && part < whole / 200 ? '<1%' : `${Math.round(100 * part / (whole || 1))}%`;
const styleOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function unitOf(bytes) {
  const names = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  let power = 0;
  while (power < names.length - 1 && bytes / 1024 ** power >= 1023.95) ++power;
  return {name: names[power], size: 1024 ** power, show: (value) => (value / 1024 ** power).toFixed(power ? 1 : 0)};
}
const size = (bytes) => `${unitOf(bytes).show(bytes)} ${unitOf(bytes).name}`;
const describe = (layer, phase) =>
    phase && layer !== '(outside)' ? `${phase} of ${layer}` : `${phase ?? ''} outside any layer`.trim();

/** The last place whose key is at most `value`, or 0. */
function placeOf(items, keyOf, value) {
  let low = 0;
  for (let high = items.length; high - low > 1;) {
    const middle = (low + high) >> 1;
    keyOf(items[middle]) <= value ? low = middle : high = middle;
  }
  return low;
}

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) {
      made[name] = value;
    } else if (value !== undefined) {
      made.setAttribute(name, value);
    }
  }
  fill(made, ...children);
  return made;
}

/** Replaces the children. The keyboard's focus moves to the new element with the same `data-key`. */
function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children.flat().filter(Boolean));
  if (key)
    [...parent.querySelectorAll('[data-key]')].find((each) => each.dataset.key === key)?.focus({preventScroll: true});
}

/** Buttons side by side. Each option is a label, whether it is on, and what it does. */
function choice(label, options) {
  const buttons = options.map(
      ([text, isOn, onclick], i) => element('button', {'aria-pressed': isOn, 'data-key': label + i, onclick}, text));
  return element('div', {class: 'choice', role: 'group', 'aria-label': label}, buttons);
}

const swatch = (colour) => element('i', {class: 'swatch', style: `background:var(--${colour})`});

/** A bar of `held` by role, on which `whole` is the full width. */
function stack(held, whole) {
  const part = ({id, index}) =>
      held[index] > 0 && element('i', {style: `width:${100 * held[index] / whole}%;background:var(--${id})`});
  return element('div', {class: 'stack'}, roles.map(part));
}

/** Each row is a label and a value. With no event, it goes. */
function showTip(event, title, rows = []) {
  const tip = $('#tip');
  tip.hidden = !event;
  if (!event) return;
  fill(
      tip, element('b', {}, title),
      rows.map((row) => element('div', {}, row.map((cell) => element('span', {}, cell)))));
  const left =
      event.clientX + 16 + tip.offsetWidth < innerWidth ? event.clientX + 16 : event.clientX - 16 - tip.offsetWidth;
  tip.style.left = `${Math.max(0, left)}px`;
  tip.style.top = `${clamp(event.clientY + 12, 0, innerHeight - tip.offsetHeight - 4)}px`;
}

const roleRows = (held) =>
    roles.filter(({index}) => held[index] > 0).reverse().map(({id,
                                                               index,
                                                               name}) => [[swatch(id), name], size(held[index])]);
