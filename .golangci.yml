version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars, usetesting]
  exclusions:
    presets: [std-error-handling]
    rules:
      # As with Close, nothing can be done about a failure to close a descriptor.
      - linters: [errcheck]
        text: unix\.Close
formatters:
  enable: [gofmt]
