outputs:
  softmax_0.tmp_0: {rename: probabilities}
