# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  oarlock:
    build:
      target: gpu
    image: oarlock:gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
