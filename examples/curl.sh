#!/bin/sh
# One request with a tool: sh curl.sh [BASE_URL]
curl --silent --show-error --fail-with-body "${1:-http://127.0.0.1:8080/v1}/chat/completions" \
  --header 'Content-Type: application/json' \
  --data '{
    "model": "local",
    "messages": [{"role": "user", "content": "What does app.py do?"}],
    "tools": [{
      "type": "function",
      "function": {
        "name": "read_file",
        "parameters": {
          "type": "object",
          "properties": {"path": {"type": "string"}, "limit": {"type": "integer"}}
        }
      }
    }]
  }'
