golden: {atol: 0.0005, rtol: 0}  # The expected values are stored as float16.
