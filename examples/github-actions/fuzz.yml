# Copy to .github/workflows/. It assumes Ringcheck in tools/ringcheck, the firmware in firmware/,
# findings that have been fixed in fuzz/fixed/, and those that are still open in fuzz/known/.
name: Fuzz

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  actions: read  # upload-sarif needs it in a private repository.
  contents: read
  security-events: write

# Of two runs at once, the one that saved its cache last would drop the other's findings.
concurrency:
  group: fuzz-${{ github.ref }}

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install "./tools/ringcheck[build]"
      - run: ringcheck build firmware -o firmware.elf

      - name: Check that fixed bugs stay fixed
        if: hashFiles('fuzz/fixed/*.toml') != ''
        run: ringcheck replay fuzz/fixed --image firmware.elf --junit replay.xml

      # GitHub closes each alert that an upload lacks. The fuzzer plays the findings of earlier runs
      # first, so those that still fail stay open, however short this run is.
      - uses: actions/cache/restore@v4
        with:
          path: |
            fuzz-out/corpus
            fuzz-out/findings
          key: fuzz-out-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: fuzz-out-

      - name: Fuzz
        env:
          FUZZ_SECONDS: ${{ github.event_name == 'schedule' && 3600 || 120 }}
        run: |
          mkdir -p fuzz/known
          ringcheck fuzz firmware.elf --time "$FUZZ_SECONDS" --jobs "$(nproc)" \
            --baseline fuzz/known --junit fuzz.xml --sarif fuzz.sarif

      - name: Trim the corpus
        if: ${{ !cancelled() && hashFiles('fuzz-out/corpus/*.toml') != '' }}
        run: ringcheck corpus minimize fuzz-out --image firmware.elf

      - uses: actions/cache/save@v4
        if: ${{ always() && hashFiles('fuzz-out/corpus/*.toml', 'fuzz-out/findings/*.toml') != '' }}
        with:
          path: |
            fuzz-out/corpus
            fuzz-out/findings
          key: fuzz-out-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() && hashFiles('fuzz.sarif') != '' }}
        with:
          sarif_file: fuzz.sarif

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: fuzz-results
          path: |
            fuzz-out/findings
            fuzz-out/errors
            fuzz-out/history
            *.xml
