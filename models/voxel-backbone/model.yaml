outputs:
  fetch_name_0: {rename: heatmap}
scan:
  fields: 4
  voxel_size: [0.05, 0.05, 0.1]
  range: [0, -40, -3, 70.4, 40, 1]
