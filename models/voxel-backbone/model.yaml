outputs:
  fetch_name_0: {rename: heatmap}
