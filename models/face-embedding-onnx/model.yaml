task: embed
inputs:
  image:
    image: {mean: 0.5, std: 0.5}  # Pixels become -1 to 1.
outputs:
  fetch_name_0: {rename: feature}
