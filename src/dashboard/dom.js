// Changes the page in place, so that a selection and the focus survive the next poll.
// Text from the daemon goes only to textContent.

export const byId = id => document.getElementById(id);

export const fromTemplate = id => byId(id).content.firstElementChild.cloneNode(true);

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function field(root, name) {
  const selector = `[data-field=${name}]`;
  return root.matches(selector) ? root : root.querySelector(selector);
}

export function fill(root, fields) {
  for (const [name, text] of Object.entries(fields)) setText(field(root, name), text);
}

// Gives `parent` one copy of a template for each item. An item keeps its node by its key.
export function showList(parent, template, items, key, show) {
  const focused = document.activeElement;
  const wanted = new Set(items.map(item => String(key(item))));
  const kept = new Map();
  for (const node of [...parent.children]) {
    if (wanted.has(node.dataset.key)) kept.set(node.dataset.key, node);
    else node.remove();
  }
  let next = parent.firstElementChild;
  items.forEach((item, index) => {
    const node = kept.get(String(key(item))) ?? fromTemplate(template);
    node.dataset.key ??= key(item);
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
    show(node, item, index);
  });
  // Moving a node takes the focus from it.
  if (focused !== document.activeElement) focused.focus({preventScroll: true});
}

// Shows the first items of a long list, and more of them at each press of a button.
export class Pager {
  constructor(button, first, onChange) {
    Object.assign(this, {button, first, shown: first, length: 0});
    button.addEventListener("click", () => {
      this.shown = this.shown < this.length ? 3 * this.shown : first;
      onChange();
    });
  }

  // The button stays when everything is shown, so that it keeps the focus.
  take(items) {
    this.length = items.length;
    this.button.hidden = items.length <= this.first;
    setText(this.button, this.shown < items.length ? "Show more" : "Show fewer");
    return items.slice(0, this.shown);
  }

  reset() {
    this.shown = this.first;
  }
}

// A button with the class `copy` copies the text beside it.
export function enableCopying() {
  document.addEventListener("click", async ({target}) => {
    if (!target.matches(".copy")) return;
    const source = target.previousElementSibling;
    getSelection().selectAllChildren(source);
    // Only a secure page has the clipboard. On any other, the selection is ready to copy.
    const copied = await navigator.clipboard?.writeText(source.textContent)
      .then(() => true, () => {});
    setText(target, copied ? "Copied" : "Selected");
    setTimeout(() => setText(target, "Copy"), 2000);
  });
}
