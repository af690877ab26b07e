project:
  output-dir: _docs

website:
  title: "clap_nb"
  site-url: "/"
  description: "Few-shot image classification with CLIP, derived and tested in notebooks"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
