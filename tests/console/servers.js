// Private database and Redis servers, each on a free loopback port and in a folder of its own.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";

import { shop } from "./sidecar.js";

/** @import { TestContext } from "node:test" */

/** PostgreSQL refuses to run as root. */
const NOBODY = process.getuid?.() === 0 ? 65534 : undefined;

/** Debian keeps these programs off the PATH. */
const POSTGRES = "/usr/lib/postgresql";
const postgresFolders = existsSync(POSTGRES) ? readdirSync(POSTGRES).map((version) => join(POSTGRES, version, "bin")) : [];
const PATH = [process.env.PATH, "/usr/sbin", ...postgresFolders].join(delimiter);

async function freePort() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (listener.address());
  await once(listener.close(), "close");
  return port;
}

export class Server {
  folder = mkdtempSync(join(tmpdir(), "seawall-console-server-"));
  url = "";
  #command;
  #ready;
  #signal;
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /**
   * @param {TestContext} context The server ends with this test.
   * @param {(folder: string) => string} command Words that spaces separate.
   * @param {RegExp} ready What it logs when it takes connections.
   * @param {NodeJS.Signals} signal Ends it and its children at once.
   */
  constructor(context, command, ready, signal) {
    if (NOBODY) chownSync(this.folder, NOBODY, NOBODY);
    this.#command = command(this.folder);
    this.#ready = ready;
    this.#signal = signal;
    context.after(async () => {
      await this.stop();
      rmSync(this.folder, { recursive: true });
    });
  }

  #options() {
    return { cwd: this.folder, env: { PATH, TMPDIR: this.folder }, uid: NOBODY, gid: NOBODY };
  }

  /**
   * Runs one of the server's tools to its end.
   * @param {string} command
   */
  run(command, input = "") {
    const [program, ...words] = command.split(" ");
    execFileSync(program, words, { ...this.#options(), input, stdio: "pipe" });
  }

  async start() {
    const [program, ...words] = this.#command.split(" ");
    const child = spawn(program, words, this.#options());
    this.#process = child;
    let log = "";
    await new Promise((resolve, reject) => {
      for (const output of [child.stdout, child.stderr]) {
        output.on("data", (text) => this.#ready.test((log += text)) && resolve(null));
      }
      child.on("error", reject).on("exit", () => reject(new Error(`${program} ended:\n${log}`)));
    });
  }

  async stop() {
    if (this.#process?.kill(this.#signal)) await once(this.#process, "exit");
  }
}

/** @param {TestContext} context */
export async function postgres(context) {
  const port = await freePort();
  const command = `postgres -D data -h 127.0.0.1 -p ${port} -c unix_socket_directories= -c fsync=off`;
  const server = new Server(context, () => command, /ready to accept connections/, "SIGINT");
  server.run("initdb -D data --auth=trust --encoding=UTF8 --locale=C --no-sync -U shop");
  await server.start();
  server.url = `postgres://shop@127.0.0.1:${port}/postgres`;
  server.run(`psql -v ON_ERROR_STOP=1 ${server.url}`, shop("postgres"));
  return server;
}

/** @param {TestContext} context */
export async function mariadb(context) {
  const port = await freePort();
  /** @param {string} folder */
  const files = (folder) => `--no-defaults --datadir=${folder}/data --innodb-log-file-size=16M`;
  const options = `--bind-address=127.0.0.1 --port=${port} --socket=socket --log-bin=log --binlog-format=ROW --server-id=1`;
  const server = new Server(context, (folder) => `mariadbd ${files(folder)} ${options}`, /ready for connections/, "SIGKILL");
  server.run(`mariadb-install-db ${files(server.folder)} --auth-root-authentication-method=normal --skip-test-db`);
  await server.start();
  server.url = `mysql://root@127.0.0.1:${port}/shop`;
  server.run(`mariadb --no-defaults -h 127.0.0.1 -P ${port} -u root`, `CREATE DATABASE shop; USE shop;\n${shop("mysql")}`);
  return server;
}

/** @param {TestContext} context */
export async function redis(context) {
  const port = await freePort();
  const command = `redis-server --bind 127.0.0.1 --port ${port}`;
  const server = new Server(context, () => command, /Ready to accept connections/, "SIGKILL");
  await server.start();
  server.url = `redis://127.0.0.1:${port}`;
  return server;
}
