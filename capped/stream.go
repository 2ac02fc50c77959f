package capped

import (
	"net/http"
	"strconv"
	"strings"
)

// streamKind groups the media types that name one streaming format.
type streamKind uint8

const (
	notStream streamKind = iota
	events
	jsonLines
	jsonSequence
	grpc
	connect
)

// kindOf takes a media type with any parameters.
func kindOf(mediaType string) streamKind {
	mediaType, _, _ = strings.Cut(mediaType, ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	base, suffix, _ := strings.Cut(mediaType, "+")
	switch base {
	case "text/event-stream":
		return events
	case "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonl",
		"application/jsonlines", "application/x-jsonlines", "application/json-lines", "application/x-json-lines":
		return jsonLines
	case "application/json-seq":
		return jsonSequence
	case "application/grpc", "application/grpc-web", "application/grpc-web-text":
		return grpc
	case "application/connect":
		return connect
	}
	switch {
	case suffix == "json-seq":
		return jsonSequence
	case suffix == "ndjson", suffix == "x-ndjson", mediaType == "application/stream+json":
		return jsonLines
	}
	return notStream
}

// isRequestedStream reports whether resp is a stream, and of the kind that req asked for.
func isRequestedStream(req *http.Request, resp *http.Response) bool {
	if resp.StatusCode == http.StatusSwitchingProtocols || req.Method == http.MethodConnect && resp.StatusCode/100 == 2 {
		return true
	}
	types := resp.Header["Content-Type"]
	if len(types) == 0 {
		return false
	}
	switch kind := kindOf(types[0]); kind {
	case notStream:
		return false
	case grpc, connect:
		return names(req.Header, "Content-Type", kind)
	default:
		return names(req.Header, "Accept", kind)
	}
}

// names reports whether a field, in any letter case, lists a media type of this kind.
func names(header http.Header, field string, kind streamKind) bool {
	for name, values := range header {
		if !strings.EqualFold(name, field) {
			continue
		}
		for item := range strings.SplitSeq(strings.Join(values, ","), ",") {
			if kindOf(item) == kind && !isDeclined(item) {
				return true
			}
		}
	}
	return false
}

// isDeclined reports whether an item of Accept has the weight 0 (RFC 9110, section 12.4.2).
func isDeclined(item string) bool {
	for parameter := range strings.SplitSeq(item, ";") {
		name, value, _ := strings.Cut(parameter, "=")
		if strings.EqualFold(strings.TrimSpace(name), "q") {
			weight, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
			return err == nil && weight == 0
		}
	}
	return false
}
