// A slider's picture is a strip of frames, of which one shows at a time.
for (const slider of document.querySelectorAll(".slider input")) {
  const strip = slider.parentElement.querySelector("img");
  const show = () => {
    strip.style.objectPosition = `${(100 * slider.value) / slider.max}% 0`;
  };
  slider.addEventListener("input", show);
  show();
}
