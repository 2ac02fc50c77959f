package http2

import (
	"encoding/binary"

	"golang.org/x/net/http2/hpack"
)

// instructionKind is what one part of a field block does (RFC 7541, section 6).
type instructionKind uint8

const (
	sizeUpdate instructionKind = iota
	standalone                 // a field that neither uses nor changes the dynamic table, and is not marked as a secret
	otherField
)

// nextInstruction measures the instruction that starts p. If that is malformed, it leaves the complaint to hpack.Decoder.
func nextInstruction(p []byte) (length int, kind instructionKind) {
	const staticEntries = 61
	var prefixBits int
	switch first := p[0]; {
	case first&0x80 != 0:
		_, rest := cutInteger(p, 7)
		return len(p) - len(rest), otherField
	case first&0x40 != 0:
		prefixBits, kind = 6, otherField
	case first&0x20 != 0:
		_, rest := cutInteger(p, 5)
		return len(p) - len(rest), sizeUpdate
	case first&0x10 != 0:
		prefixBits, kind = 4, otherField
	default:
		prefixBits, kind = 4, standalone
	}
	name, rest := cutInteger(p, prefixBits)
	if name == 0 {
		rest = skipString(rest)
	} else if name > staticEntries {
		kind = otherField
	}
	return len(p) - len(skipString(rest)), kind
}

// cutInteger reads an integer with a prefix of this many bits. Nothing is left after one that is cut short or absurd.
func cutInteger(p []byte, prefixBits int) (value uint64, rest []byte) {
	if len(p) == 0 {
		return 0, nil
	}
	prefixFull := uint64(1)<<prefixBits - 1
	value = uint64(p[0]) & prefixFull
	if value < prefixFull {
		return value, p[1:]
	}
	more, n := binary.Uvarint(p[1:])
	if n <= 0 || more > 1<<62 {
		return 0, nil
	}
	return value + more, p[1+n:]
}

func skipString(p []byte) []byte {
	length, rest := cutInteger(p, 7)
	return rest[min(length, uint64(len(rest))):]
}

// appendNeverIndexed writes f by RFC 7541, section 6.2.3. It does without the Huffman code: a
// credential goes with every request, and coding it would cost both sides more than the rest of the head.
func appendNeverIndexed(dst []byte, f hpack.HeaderField) []byte {
	const neverIndexed = 0x10
	return appendLiteral(appendLiteral(append(dst, neverIndexed), f.Name), f.Value)
}

func appendLiteral(dst []byte, s string) []byte {
	const prefixFull = 0x7f
	dst = append(dst, byte(min(len(s), prefixFull)))
	if len(s) >= prefixFull {
		dst = binary.AppendUvarint(dst, uint64(len(s)-prefixFull))
	}
	return append(dst, s...)
}
