# llama-swap --config llama-swap.yaml --listen 127.0.0.1:8081
# chatsieve
models:
  coder:
    cmd: llama-server --port ${PORT} --skip-chat-parsing --special -m /srv/models/coder.gguf
  thinker:
    cmd: llama-server --port ${PORT} --skip-chat-parsing --special -m /srv/models/thinker.gguf
