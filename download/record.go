package download

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/url"
	"os"

	"github.com/steady/steady/internal/resume"
)

// recordFormat is the version of the format that docs/downloads.md describes.
// Every later release must go on reading it; testdata holds a sample.
const recordFormat = 1

// record ties the start of a partial file to a URL and a version. It holds no secret.
type record struct {
	Format       int    `json:"format"`
	URL          string `json:"url_sha256"`
	ETag         string `json:"etag"`
	LastModified string `json:"last_modified"`
	Strong       bool   `json:"strong"`
	Encoding     string `json:"encoding"`
	Resource     string `json:"resource_sha256"`
	Total        int64  `json:"total"`
	SHA256       string `json:"sha256"`
	Bytes        int64  `json:"bytes"`
	CRC32C       uint32 `json:"crc32c"`
}

func (r record) version() resume.Version {
	return resume.Version{ETag: r.ETag, LastModified: r.LastModified, Strong: r.Strong, Encoding: r.Encoding, Total: r.Total, Resource: r.Resource}
}

// urlDigest leaves out the password, which a digest would not hide from guessing.
func urlDigest(u *url.URL) string {
	bare := *u
	bare.Fragment, bare.RawFragment = "", ""
	if u.User != nil {
		bare.User = url.User(u.User.Username())
	}
	sum := sha256.Sum256([]byte(bare.String()))
	return hex.EncodeToString(sum[:])
}

// recordFile is "<dest>.part.json" for one download.
type recordFile struct {
	path                  string
	url, resource, sha256 string // digests of this call's URL, of that without its query, and of the file

	file  *os.File // open from the first store on
	saved record
}

// load returns the stored record if this download may build on it.
func (f *recordFile) load() (r record, ok bool) {
	const longest = 1 << 20
	if info, _ := existing(f.path); info == nil {
		return r, false
	}
	file, err := os.Open(f.path)
	if err != nil {
		return r, false
	}
	defer file.Close()
	err = json.NewDecoder(io.LimitReader(file, longest)).Decode(&r)
	return r, err == nil && r.Format == recordFormat && r.Bytes > 0 && (r.Total == -1 || r.Bytes <= r.Total) && f.sameFile(r)
}

// sameFile reports whether r is of the file that this call is for.
func (f *recordFile) sameFile(r record) bool {
	switch {
	case f.sha256 == "": // If r has one, its parts were joined on the strength of a checksum that nobody would now check.
		return r.Strong && r.URL == f.url && r.SHA256 == ""
	case r.SHA256 == f.sha256:
		return true
	default:
		return r.Strong && (r.URL == f.url || r.SHA256 == "" && r.Resource == f.resource)
	}
}

// store overwrites the record in one write, which a kill cannot tear. load
// ignores the tail of a longer one, and the CRC exposes any other damage.
func (f *recordFile) store(v resume.Version, length int64, crc uint32) error {
	r := record{
		Format: recordFormat, URL: f.url, SHA256: f.sha256, Bytes: length, CRC32C: crc,
		ETag: v.ETag, LastModified: v.LastModified, Strong: v.Strong, Encoding: v.Encoding, Total: v.Total, Resource: v.Resource,
	}
	if r == f.saved {
		return nil
	}
	text, err := json.Marshal(r)
	if err == nil && f.file == nil {
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return err
	}
	n, err := f.file.WriteAt(append(text, '\n'), 0)
	if err != nil {
		return err
	}
	f.saved = r
	return f.file.Truncate(int64(n))
}

func (f *recordFile) close() {
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file, f.saved = nil, record{}
}

func (f *recordFile) remove() error {
	f.close()
	return removeIfThere(f.path)
}
