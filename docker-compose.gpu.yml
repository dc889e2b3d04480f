# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  oarlock:
    build:
      target: gpu
      args:
        - PADDLE_GPU_INDEX  # Passed on only when set. RTX 50 cards need Paddle's cu129 index.
    image: oarlock:gpu
    platform: linux/amd64
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
