- id: tlsreplay-verify
  name: tlsreplay verify
  description: Check every MAC, signature, Finished and rule of the TLS transcripts in a folder.
  entry: tlsreplay verify
  language: python
  # The whole folder in one run, because a transcript may resume a session from any other.
  args: [transcripts]
  files: (^|/)(transcripts|testdata)/
  pass_filenames: false
