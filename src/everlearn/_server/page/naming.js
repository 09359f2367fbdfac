// A card of pictures that wait for one name: a new group, or photographs just dropped.

import { button, fill, form, h, labelField, named } from "./dom.js";
import { chooser } from "./pictures.js";
import { classLabels } from "./state.js";
import { counted, whole } from "./words.js";

/** `teach(images, label)` and `discard()` resolve to an error, or to nothing. */
export function namingCard({ title, note, images, label = "", likeliest, teach, discardWords, discard }) {
  const field = labelField("Type a name, or pick a class", { value: label, oninput: describe });
  const grid = chooser(images, { ticked: true, purpose: "Images to teach", onchange: describe });
  const submit = h("button.primary");
  const effect = h("p.effect");
  const trouble = h("div");
  const pick = () => {
    field.value = likeliest;
    field.focus();
    describe();
  };
  const fields = h("fieldset",
    h("header", h("h2", title), h("p.soft", note, likeliest != null && [" Nearest class: ", button(".link", named(likeliest), pick)])),
    grid.element,
    trouble,
    h("div.actions", field, submit, button("", discardWords, () => run(discard))),
    effect,
  );
  const card = h("section.naming", form("", () => run(() => teach(grid.chosen(), field.value.trim())), fields));

  function describe() {
    const count = grid.chosen().length;
    const name = field.value.trim();
    card.isTouched = name !== label || count < images.length;
    submit.textContent = `Teach ${counted(count, "image")}`;
    submit.disabled = count === 0;
    fill(effect,
      name && [classLabels().includes(name) ? "Adds to the class " : "Makes the new class ", h("b", named(name)), ". "],
      count < images.length ? `${whole(images.length - count)} left out.` : "Untick any that do not belong.",
    );
  }

  async function run(action) {
    const hadFocus = card.contains(document.activeElement);
    card.isTouched = fields.disabled = true;
    card.setAttribute("aria-busy", "true");
    if (hadFocus) (card.nextElementSibling?.querySelector("input") ?? card.closest("main")).focus({ preventScroll: true });
    const error = await action();
    if (!error) return card.remove();
    fields.disabled = false;
    card.removeAttribute("aria-busy");
    fill(trouble, h("p.problem", error.message));
    field.focus();
  }

  describe();
  return Object.assign(card, {
    untick: (image) => grid.set(image, false),
    focusName: () => field.focus(),
    submit: () => submit.click(),
  });
}
