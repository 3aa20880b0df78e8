// Runs the example OAuth server of the official TypeScript SDK. The arguments are the ports of its MCP server and of its
// authorization server, followed by the example's own flags.
const { Server } = require("node:net");

[process.env.MCP_PORT, process.env.MCP_AUTH_PORT] = process.argv.slice(2);

// The example would listen on every address of the machine.
const { listen } = Server.prototype;
Server.prototype.listen = function (port, done) {
  return listen.call(this, Number(port), "127.0.0.1", done);
};
require("@modelcontextprotocol/sdk/examples/server/simpleStreamableHttp.js");
