version: "2"
run:
  build-tags: [slow]
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, gocritic, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    errcheck:
      # Closing something that was only read cannot lose data.
      exclude-functions: [(io.Closer).Close, (io.ReadCloser).Close]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # These errors begin with the name of the field at fault.
      - {path: ^(settings|policy)\.go$, linters: [staticcheck], text: ST1005}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
