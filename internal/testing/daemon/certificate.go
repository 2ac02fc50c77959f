package daemon

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"

	"github.com/steady/steady/internal/testing/testorigin"
)

// WriteCertificate puts the certificate that [testorigin.ClientTLS] trusts, and its key, into dir as PEM files, and returns their paths.
func WriteCertificate(dir string) (certificate, key string, err error) {
	identity := testorigin.ServerTLS().Certificates[0]
	keyBytes, err := x509.MarshalPKCS8PrivateKey(identity.PrivateKey)
	certificate, key = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	return certificate, key, cmp.Or(err,
		os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: identity.Certificate[0]}), 0o600),
		os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600))
}
