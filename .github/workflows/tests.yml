name: tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Fetch the novel, without which the tests skip the replay
        shell: bash
        run: |
          python scripts/run.py --list
          .venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}/python ch05/02_load_data.py
      - run: python scripts/run.py test
      - name: Run the notebook
        shell: bash
        run: |
          .venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}/python -m pip install -e '.[notebook-test]'
          python scripts/run.py test tests/test_notebook.py
