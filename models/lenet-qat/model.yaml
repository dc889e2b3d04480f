task: classify
labels: [zero, one, two, three, four, five, six, seven, eight, nine]
outputs:
  softmax_0.tmp_0: {rename: probabilities}
