/** A canvas with a plot inside margins, cleared and ready to draw on. */
class Chart {
  constructor(canvas, height, {left = 64, right = 12, top = 24, bottom = 22} = {}) {
    const width = canvas.clientWidth;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    this.pen = canvas.getContext('2d');
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.textBaseline = 'middle';
    Object.assign(this, {left, top, right: width - right, bottom: height - bottom, colours: new Map()});
    this.family = getComputedStyle(canvas).fontFamily;
  }

  colour(name) {
    if (!this.colours.has(name)) this.colours.set(name, styleOf(name));
    return this.colours.get(name);
  }

  spanX(from, to) {
    this.x = (value) => this.left + (value - from) / (to - from) * (this.right - this.left);
    this.valueAt = (x) => from + (x - this.left) / (this.right - this.left) * (to - from);
  }

  /** Draws about `count` rules, at round multiples of `unit`. */
  spanY(low, high, unit, label, count = 4) {
    const step = roundStep((high - low || unit) / unit / count) * unit;
    const from = Math.floor(low / step) * step, to = Math.max(high * 1.04, from + step);
    this.y = (value) => this.bottom - (value - from) / (to - from) * (this.bottom - this.top);
    for (let i = 0; from + i * step <= to; ++i) {
      const y = this.y(from + i * step);
      this.box(this.left, Math.round(y), this.right - this.left, 1, 'line');
      this.text(label(from + i * step), this.left - 8, y, {align: 'right'});
    }
  }

  spanBytes(high, count) {
    const unit = unitOf(high);
    this.spanY(0, high, unit.size, (bytes) => bytes ? `${+ (bytes / unit.size).toFixed(2)} ${unit.name}` : '0', count);
  }

  box(x, y, width, height, colour, alpha = 1) {
    Object.assign(this.pen, {fillStyle: this.colour(colour), globalAlpha: alpha});
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  trace(points) {
    this.pen.beginPath();
    for (const [x, y] of points) this.pen.lineTo(x, y);
  }

  line(points, colour, width = 1.5, dashes = []) {
    Object.assign(this.pen, {strokeStyle: this.colour(colour), lineWidth: width, lineJoin: 'round'});
    this.pen.setLineDash(dashes);
    this.trace(points);
    this.pen.stroke();
  }

  area(points, colour, alpha = 1) {
    Object.assign(this.pen, {fillStyle: this.colour(colour), globalAlpha: alpha});
    this.trace(points);
    this.pen.fill();
    this.pen.globalAlpha = 1;
  }

  /** Slanted lines over the plot, between two places. */
  hatch(from, to) {
    const left = Math.max(from, this.left), right = Math.min(to, this.right), height = this.bottom - this.top;
    if (right <= left) return;
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(left, this.top, Math.max(1, right - left), height);
    this.pen.clip();
    this.pen.globalAlpha = 0.45;
    for (let x = 8 * Math.floor((left - height) / 8); x < right; x += 8)
      this.line([[x, this.bottom], [x + height, this.top]], 'faint', 1);
    this.pen.restore();
  }

  dot(x, y, colour, radius = 3) {
    this.pen.fillStyle = this.colour(colour);
    this.pen.beginPath();
    this.pen.arc(x, y, radius, 0, 7);
    this.pen.fill();
  }

  /**
   * A name that is wider than `room` loses its first parts. If that is not enough, it is cut, or with `whole` left
   * out.
   */
  text(text, x, y, {align = 'left', colour = 'faint', weight = 400, room = Infinity, whole = false} = {}) {
    Object.assign(
        this.pen, {font: `${weight} 11.5px ${this.family}`, textAlign: align, fillStyle: this.colour(colour)});
    const isTooWide = () => this.pen.measureText(text).width > room;
    while (isTooWide() && /\.\D/.test(text)) text = text.slice(text.search(/\.\D/) + 1);
    if (whole && isTooWide()) text = text.match(/\.(\d+)$/)?.[1] ?? text;
    if (whole && isTooWide()) return;
    for (const letters = [...text].slice(0, 80); letters.length && isTooWide(); letters.pop())
      text = `${letters.join('')}…`;
    this.pen.fillText(text, x, y);
  }

  /** A dot with a label above it. */
  flag(x, y, text, colour = 'text') {
    if (x < this.left || x > this.right) return;
    const align = x < this.left + 110 ? 'left' : x > this.right - 110 ? 'right' : 'center';
    this.dot(x, y, 'card', 5.5);
    this.dot(x, y, colour, 4);
    this.text(text, x, y - 13, {align, colour, weight: 600});
  }

  /** Only where it is near enough to matter. Call it with the highest value, for the height that the plot needs. */
  static limitOver(view, high) { return view.limit && view.limit.bytes < 1.6 * high ? view.limit.bytes : 0; }

  limit(view, high) {
    if (!Chart.limitOver(view, high)) return;
    const y = this.y(view.limit.bytes);
    this.line([[this.left, y], [this.right, y]], 'alarm', 1, [5, 4]);
    this.text(view.limit.text, this.left + 6, y - 9, {colour: 'alarm'});
  }

  /** Whole numbers under the plot. */
  ticks(from, to, label, count = 8) {
    const step = Math.max(1, roundStep((to - from) / count));
    for (let value = Math.ceil(from / step) * step; value <= to; value += step) {
      const x = this.x(value);
      this.text(label(value), x, this.bottom + 13, {align: x > this.right - 20 ? 'right' : 'center'});
    }
  }
}

/** 1, 2 or 5 times a power of ten. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least || 1));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** Runs the action of a key, in place of what the browser would do. */
function onKeys(target, actions) {
  target.onkeydown = (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key](event.shiftKey ? 20 : 1);
  };
}
