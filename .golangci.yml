version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - forcetypeassert
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [errorlint]
        source: '[!=]= io\.EOF' # Only a bare io.EOF is the end of a stream.
      - path: _test\.go
        linters: [revive]
        text: dot-imports # Tests read better with the words of internal/testing/testorigin bare.
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-parallel-runners: true
