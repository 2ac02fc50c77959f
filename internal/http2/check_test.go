package http2_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// connState is the state of a connection as RFC 9113 defines it, kept from the server's side.
type connState struct {
	greeted        bool
	unacked        [][]http2.Setting
	acked          map[http2.SettingID]int // the server's settings that are in force
	clientSettings map[http2.SettingID]int

	streams      map[uint32]*record
	order        []*record
	uploadWindow int
	credit       int // the client's window for the connection
	fullCredit   int // that window before any DATA

	decoder   *hpack.Decoder
	block     []byte
	blockEnds bool

	pings, pingAcks, windowUpdates int
	goAwayCode                     string
}

// record is what has happened on one stream.
type record struct {
	id            uint32
	head, trailer []hpack.HeaderField
	body          []byte
	length        int
	ended         bool   // by the client
	reset         string // the code of the client's RST_STREAM
	answered      bool   // the server has sent END_STREAM
	dropped       bool   // the server has sent RST_STREAM
	granted       int    // by the server's WINDOW_UPDATE
	credit        int    // the client's window
	sent          int
}

func newConnState() connState {
	return connState{
		acked: map[http2.SettingID]int{
			http2.SettingInitialWindowSize: 65535, http2.SettingMaxFrameSize: 16384,
			http2.SettingMaxConcurrentStreams: math.MaxInt32, http2.SettingMaxHeaderListSize: math.MaxInt32,
		},
		streams: make(map[uint32]*record), uploadWindow: 65535, credit: 65535, decoder: hpack.NewDecoder(4096, nil),
	}
}

// check enters one of the client's frames, and says which rule it breaks. The Framer has checked its form.
func (l *connState) check(frame http2.Frame) error {
	header := frame.Header()
	r := l.streams[header.StreamID]
	switch {
	case l.clientSettings == nil && header.Type != http2.FrameSettings:
		return errors.New("comes before SETTINGS")
	case l.goAwayCode != "":
		return errors.New("follows its GOAWAY")
	case int(header.Length) > l.acked[http2.SettingMaxFrameSize]:
		return errors.New("exceeds MAX_FRAME_SIZE")
	case r == nil && header.StreamID != 0 && header.Type != http2.FrameHeaders:
		return errors.New("is on an idle stream")
	case r != nil && r.reset != "":
		return errors.New("follows its RST_STREAM")
	case r != nil && r.ended && (header.Type == http2.FrameData || header.Type == http2.FrameHeaders):
		return errors.New("follows its END_STREAM")
	}
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		return l.checkSettings(f)
	case *http2.HeadersFrame:
		return l.checkHeaders(r, f)
	case *http2.ContinuationFrame:
		return l.checkFragment(r, f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.DataFrame:
		return l.checkData(r, f)
	case *http2.WindowUpdateFrame:
		return l.checkWindowUpdate(r, int(f.Increment))
	case *http2.RSTStreamFrame:
		r.reset = f.ErrCode.String()
	case *http2.GoAwayFrame:
		l.goAwayCode = f.ErrCode.String()
	case *http2.PingFrame:
		if f.IsAck() {
			l.pingAcks++
		} else {
			l.pings++
		}
	default:
		return errors.New("is of a type that a client has no cause to send")
	}
	return nil
}

func (l *connState) checkSettings(f *http2.SettingsFrame) error {
	if !f.IsAck() {
		l.clientSettings = make(map[http2.SettingID]int)
		return f.ForeachSetting(func(s http2.Setting) error {
			l.clientSettings[s.ID] = int(s.Val)
			return s.Valid()
		})
	}
	if len(l.unacked) == 0 {
		return errors.New("acknowledges nothing")
	}
	for _, s := range l.unacked[0] {
		l.acked[s.ID] = int(s.Val)
		if s.ID == http2.SettingHeaderTableSize {
			l.decoder.SetAllowedMaxDynamicTableSize(s.Val)
			l.decoder.SetMaxDynamicTableSize(s.Val)
		}
	}
	l.unacked = l.unacked[1:]
	return nil
}

func (l *connState) checkWindowUpdate(r *record, increment int) error {
	l.windowUpdates++
	if r != nil {
		r.credit += increment
		if r.credit > math.MaxInt32 {
			return errors.New("overflows the window")
		}
		return nil
	}
	l.credit += increment
	if len(l.streams) == 0 {
		l.fullCredit = l.credit
	} else if l.credit > max(l.fullCredit, 65535) {
		return errors.New("gives back more than was sent")
	}
	return nil
}

func (l *connState) checkData(r *record, f *http2.DataFrame) error {
	r.body, r.ended = append(r.body, f.Data()...), f.StreamEnded()
	l.uploadWindow -= int(f.Length)
	switch {
	case f.Length == 0 && !r.ended:
		return errors.New("is empty")
	case f.Length > 0 && l.uploadWindow < 0:
		return errors.New("exceeds the connection's window")
	case f.Length > 0 && len(r.body) > l.acked[http2.SettingInitialWindowSize]+r.granted:
		return errors.New("exceeds the stream's window")
	}
	return r.checkLength()
}

func (r *record) checkLength() error {
	if r.length >= 0 && (len(r.body) > r.length || r.ended && len(r.body) < r.length) {
		return fmt.Errorf("makes %d bytes under a content-length of %d", len(r.body), r.length)
	}
	return nil
}

func (l *connState) checkHeaders(r *record, f *http2.HeadersFrame) error {
	if r == nil {
		if f.StreamID%2 == 0 || len(l.order) > 0 && f.StreamID < l.order[len(l.order)-1].id {
			return errors.New("has an id out of order")
		}
		if l.openStreams() >= l.acked[http2.SettingMaxConcurrentStreams] {
			return errors.New("exceeds MAX_CONCURRENT_STREAMS")
		}
		r = &record{id: f.StreamID, length: -1, credit: l.clientSettings[http2.SettingInitialWindowSize]}
		l.streams[r.id] = r
	} else if !f.StreamEnded() {
		return errors.New("is a trailer without END_STREAM")
	}
	l.blockEnds = f.StreamEnded()
	return l.checkFragment(r, f.HeaderBlockFragment(), f.HeadersEnded())
}

func (l *connState) openStreams() (n int) {
	for _, r := range l.streams {
		if r.reset == "" && !r.dropped && (!r.ended || !r.answered) {
			n++
		}
	}
	return n
}

func (l *connState) checkFragment(r *record, fragment []byte, last bool) error {
	l.block = append(l.block, fragment...)
	if !last {
		return nil
	}
	fields, err := l.decoder.DecodeFull(l.block)
	l.block, r.ended = nil, l.blockEnds
	size := 0
	for _, f := range fields {
		size += int(f.Size())
	}
	if size > l.acked[http2.SettingMaxHeaderListSize] {
		return errors.New("exceeds MAX_HEADER_LIST_SIZE")
	}
	if r.head != nil {
		r.trailer = fields
		return errors.Join(err, checkFields(fields), r.checkLength())
	}
	r.head, l.order = fields, append(l.order, r)
	if length := r.field("content-length"); length != "" {
		r.length, _ = strconv.Atoi(length)
	}
	var pseudo []string
	for ; len(fields) > 0 && fields[0].IsPseudo() && fields[0].Value != ""; fields = fields[1:] {
		pseudo = append(pseudo, fields[0].Name)
	}
	want := []string{":authority", ":method", ":path", ":scheme"}
	if r.field(":method") == "CONNECT" {
		want = want[:2]
	}
	slices.Sort(pseudo)
	if !slices.Equal(pseudo, want) {
		return fmt.Errorf("has the pseudo-headers %v", pseudo)
	}
	return errors.Join(err, checkFields(fields), r.checkLength())
}

func checkFields(fields []hpack.HeaderField) error {
	for _, f := range fields {
		switch {
		case !httpguts.ValidHeaderFieldName(f.Name) || f.Name != strings.ToLower(f.Name):
			return fmt.Errorf("has the field name %q", f.Name)
		case !httpguts.ValidHeaderFieldValue(f.Value) || f.Value != strings.Trim(f.Value, " \t"):
			return fmt.Errorf("has the field value %q", f.Value)
		case slices.Contains([]string{"connection", "proxy-connection", "keep-alive", "transfer-encoding", "upgrade"}, f.Name),
			f.Name == "te" && f.Value != "trailers":
			return fmt.Errorf("has the connection-specific field %v", f)
		}
	}
	return nil
}

func (r *record) field(name string) string {
	for _, f := range r.head {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

// lines spells fields as "name: value", and marks those that may never be indexed with a "!".
func lines(fields []hpack.HeaderField) (spelled []string) {
	for _, f := range fields {
		line := f.Name + ": " + f.Value
		if f.Sensitive {
			line = "!" + line
		}
		spelled = append(spelled, line)
	}
	return spelled
}
