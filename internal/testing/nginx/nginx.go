// Package nginx runs a real nginx on loopback, with the same content on three ports:
// plain HTTP/1.1, HTTP/1.1 over TLS, and HTTP/2.
package nginx

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/testorigin"
)

const template = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr error;
events { worker_connections 8192; }
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	client_max_body_size 0;
	sendfile on;
	ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
	%s
	server {
		listen %s backlog=4096; listen %s ssl backlog=4096; listen %s ssl http2 backlog=4096;
		root www;
		%s
	}
}
`

// Config is what differs between uses.
type Config struct {
	HTTP, Locations string   // directives for the http block and for the server block
	Addresses       []string // for plain HTTP/1.1, TLS and HTTP/2; nil means free ones
	Launcher        []string // goes before the command, such as taskset
}

// Server is a running nginx that [testorigin.ClientTLS] trusts.
type Server struct {
	URL         map[testorigin.Protocol]string
	Root        string // the folder that it serves
	Certificate string // the path of its certificate, in PEM

	dir, address string
	command      []string
	process      *daemon.Process
}

// Start runs nginx with its files in dir, which the caller removes after [Server.Kill].
func Start(dir string, config Config) (*Server, error) {
	program, err := daemon.Find("nginx", "on Debian, run: apt-get install nginx-light")
	if err != nil {
		return nil, err
	}
	at := config.Addresses
	if at == nil {
		if at, err = daemon.FreeAddresses(3); err != nil {
			return nil, err
		}
	}
	certificate, _, err := daemon.WriteCertificate(dir)
	s := &Server{
		URL:  map[testorigin.Protocol]string{testorigin.Plain: "http://" + at[0], testorigin.TLS: "https://" + at[1], testorigin.HTTP2: "https://" + at[2]},
		Root: filepath.Join(dir, "www"), Certificate: certificate, dir: dir, address: at[2],
		command: slices.Concat(config.Launcher, []string{program, "-e", "stderr", "-p", dir, "-c", "nginx.conf"}),
	}
	conf := fmt.Appendf(nil, template, config.HTTP, at[0], at[1], at[2], config.Locations)
	if err := cmp.Or(err, os.MkdirAll(s.Root, 0o700), os.WriteFile(filepath.Join(dir, "nginx.conf"), conf, 0o600)); err != nil {
		return nil, err
	}
	return s, s.Restart()
}

// Restart kills nginx if it runs, and starts it on the same ports.
func (s *Server) Restart() (err error) {
	s.Kill()
	s.process, err = daemon.Start(s.command, filepath.Join(s.dir, "nginx.log"), s.address)
	return err
}

// Kill ends nginx without warning.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Signal sends sig to nginx, which is one process.
func (s *Server) Signal(sig os.Signal) error { return s.process.Signal(sig) }

// AddRandomFile serves size bytes of noise under name, and returns their SHA-256 in hex.
func (s *Server) AddRandomFile(name string, size int64) (string, error) {
	file, err := os.Create(filepath.Join(s.Root, name))
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	_, err = io.CopyN(io.MultiWriter(file, digest), rand.NewChaCha8([32]byte{}), size)
	settled := time.Now().Add(-time.Hour) // The validators of a file from this very second prove nothing.
	return hex.EncodeToString(digest.Sum(nil)), cmp.Or(err, file.Sync(), file.Close(), os.Chtimes(file.Name(), settled, settled))
}
