package http2

import (
	"net/http"
	"net/textproto"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/http2/hpack"
)

// FuzzFieldBlocks holds the decoder, with its caches, to what hpack.Decoder makes of the same blocks.
func FuzzFieldBlocks(f *testing.F) {
	f.Add([]byte("\x88\x00\x01a\x01b\x0f\x0d\x015"), []byte("\x88\x00\x01a\x01b\x10\x01a\x01c"))
	f.Add([]byte("\x88\x40\x01a\x011\x0f\x2f\x01v"), []byte("\x88\x40\x01b\x012\x0f\x2f\x01v\xbf")) // Name 62 changes.
	f.Add([]byte("\x3f\xe1\x1f\x88\x00\x01a\x7f\x00"), []byte("\x88\x0f\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var ours decoder
		ours.init(4096, 1<<30)
		theirs := hpack.NewDecoder(4096, nil)
		for _, encoded := range [][]byte{first, second, first} {
			got, err := ours.add(encoded, true)
			fields, wantErr := theirs.DecodeFull(encoded)
			if wantErr != nil {
				return // We also take a size update where it does not.
			} else if err != nil {
				t.Fatal(err)
			}
			want := http.Header{}
			for _, f := range fields {
				if !f.IsPseudo() && !connectionSpecific(f.Name) {
					want.Add(f.Name, textproto.TrimString(f.Value))
				}
			}
			if diff := cmp.Diff(want, got.header); got.err == nil && diff != "" {
				t.Error(diff)
			}
		}
	})
}
