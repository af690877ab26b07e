name: Set up
description: Python, Quarto, and a .venv with torch for the CPU, to which make adds the rest

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: quarto-dev/quarto-actions/setup@v2
      with:
        version: 1.9.38
    # PyPI's torch brings gigabytes of CUDA libraries, which a runner has no use for.
    - shell: bash
      run: |
        python -m venv .venv
        .venv/bin/python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
