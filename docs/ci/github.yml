name: unlearning
on: [push]
permissions:
  actions: read
  contents: read
  security-events: write
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt # Pins fuaudit.
      - name: Audit
        run: >-
          fuaudit attack models/old.pt models/new.pt --config fuaudit.toml
          --json result.json --report report.pdf --report audit.sarif
      - if: ${{ !cancelled() && hashFiles('audit.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: audit.sarif
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: audit
          path: |
            result.json
            report.pdf
