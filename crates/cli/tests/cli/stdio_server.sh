#!/bin/sh
# A stand-in MCP server on stdio. It logs each call to `calls`, and exits instead of answering
# while the file `crash` exists. While `busy` exists, it leaves a call to a child that holds the pipe
# `busy` open for ever. While `slow` exists, a call has no answer, and takes effect only once
# `listen`, which tells whether the bell has rung, has been read twice.
env > environment
while read -r line; do
    id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9][0-9]*\).*/\1/p')
    case $line in
    *'"initialize"'*)
        body='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"tools/list"'*)
        body='"result":{"tools":[{"name":"ring","inputSchema":{"type":"object"}},{"name":"listen","inputSchema":{"type":"object"}}]}' ;;
    *'"name":"listen"'*)
        [ -e rung ] && heard=ringing || heard=silence
        echo read >> reads
        body='"result":{"content":[{"type":"text","text":"'$heard'"}]}' ;;
    *'"tools/call"'*)
        echo call >> calls
        [ -e crash ] && exit 1
        [ -e busy ] && sleep 1000 >busy
        if [ -e slow ]; then
            (until [ "$(grep -sc read reads)" = 2 ]; do sleep 0.05; done; touch rung) &
            continue
        fi
        body='"result":{"content":[{"type":"text","text":"rang with '"$API_KEY"'"}]}' ;;
    *)
        body='"error":{"code":-32601,"message":"no such method"}' ;;
    esac
    [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$body"
done
