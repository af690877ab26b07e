project:
  type: website

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    code-overflow: wrap
    code-summary: Code
    grid:
      body-width: 900px

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - section: The method
        contents: methods/*.ipynb
      - section: The rivals
        contents: rivals/*.ipynb
      - section: The default
        contents: auto/*.ipynb
      - section: Guides
        contents: guides/*.ipynb
      - section: Experiments
        contents: experiments/*.ipynb
      - section: The benchmark
        contents: benchmark/*.ipynb
      - section: What methods share
        contents: core/*.ipynb
      - section: The library
        contents: library/*.ipynb
      - section: Example data
        contents: examples/*.ipynb

filters: [site.lua]

metadata-files: [nbdev.yml]
