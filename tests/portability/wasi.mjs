// node wasi.mjs PROGRAM: runs a WASI program that can see only the current directory.
import { readFileSync } from 'node:fs';
import { WASI } from 'node:wasi';

if (Number.parseInt(process.versions.node, 10) < 26) {
    throw new Error(`Node.js 26 or later is required, but this is ${process.version}`);
}

const program = process.argv[2];
const wasi = new WASI({
    version: 'preview1',
    args: [program],
    env: { TMPDIR: '.' },
    preopens: { '.': '.' },
    returnOnExit: true,
});
const { instance } = await WebAssembly.instantiate(readFileSync(program), wasi.getImportObject());
process.exitCode = wasi.start(instance);
