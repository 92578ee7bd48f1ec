// npm only warns about `engines`, and an older Node.js then fails with an unrelated syntax error.
const REQUIRED_MAJOR = 26;

if (Number.parseInt(process.versions.node, 10) < REQUIRED_MAJOR) {
  console.error(`noderoll requires Node.js ${REQUIRED_MAJOR} or later, but this is ${process.version}.`);
  process.exit(1);
}
