steps:
  - {op: sigmoid}
  - {model: super-resolution}
  - {op: sigmoid}
