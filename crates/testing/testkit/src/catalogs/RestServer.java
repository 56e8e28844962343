import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/**
 * Iceberg's REST servlet, behind a gateway that checks tokens, adds a prefix and can lose replies.
 *
 * <p>Arguments: PORT FOLDER ID:SECRET. Files in FOLDER change its settings while it runs.
 */
@SuppressWarnings("serial")
public final class RestServer extends HttpServlet {
    private static final String PREFIX = "/v1/lakes/main/";

    private record Grant(long seconds, long issuedMillis) {}

    private final RESTCatalogServlet catalog;
    private final Path folder;
    private final String credential;
    private final Map<String, Grant> grants = new ConcurrentHashMap<>();
    private final AtomicLong commits = new AtomicLong();

    private RestServer(RESTCatalogServlet catalog, Path folder, String credential) {
        this.catalog = catalog;
        this.folder = folder;
        this.credential = credential;
    }

    public static void main(String[] args) throws Exception {
        Path folder = Path.of(args[1]);
        Configuration hadoop = new Configuration();
        // Otherwise every metadata file gets a .crc companion.
        hadoop.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
        JdbcCatalog tables = new JdbcCatalog();
        tables.setConf(hadoop);
        tables.initialize("default", Map.of(
                "uri", "jdbc:sqlite:" + folder.resolve("warehouse/catalog.db"),
                "warehouse", "file://" + folder.resolve("warehouse"),
                "jdbc.schema-version", "V1",
                "jdbc.strict-mode", "true",
                "clients", "1"));
        RESTCatalogServlet catalog = new RESTCatalogServlet(new RESTCatalogAdapter(tables));
        ServletContextHandler context = new ServletContextHandler();
        context.addServlet(new ServletHolder(new RestServer(catalog, folder, args[2])), "/*");
        Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
        server.setHandler(context);
        server.start();
        System.out.println("listening");
    }

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response)
            throws IOException, ServletException {
        String path = request.getRequestURI();
        if (path.equals("/v1/oauth/tokens")) {
            issueToken(request, response);
        } else if (!isAuthorized(request)) {
            System.out.println("refused a token");
            answer(response, 401, "{'error':{'message':'Bad token','type':'NotAuthorizedException','code':401}}");
        } else if (path.equals("/v1/config")) {
            answer(response, 200, "{'defaults':{},'overrides':{'prefix':'lakes/main'}}");
        } else if (!path.startsWith(PREFIX)) {
            response.sendError(404);
        } else if (request.getMethod().equals("POST") && path.matches(".*/tables/[^/]+")) {
            commit(withoutPrefix(request), response);
        } else {
            catalog.service(withoutPrefix(request), response);
        }
    }

    private void issueToken(HttpServletRequest request, HttpServletResponse response) throws IOException {
        if (!credential.equals(request.getParameter("client_id") + ":" + request.getParameter("client_secret"))) {
            answer(response, 401, "{'error':'invalid_client','error_description':'Unknown client'}");
            return;
        }
        String token = UUID.randomUUID().toString();
        long seconds = tokenSeconds();
        grants.put("Bearer " + token, new Grant(seconds, System.currentTimeMillis()));
        System.out.println("issued a token");
        answer(response, 200, "{'access_token':'" + token + "','token_type':'bearer','expires_in':" + seconds + "}");
    }

    private boolean isAuthorized(HttpServletRequest request) throws IOException {
        Grant grant = grants.get(String.valueOf(request.getHeader("Authorization")));
        return grant != null
                && grant.seconds() == tokenSeconds()
                && System.currentTimeMillis() < grant.issuedMillis() + 1000 * grant.seconds();
    }

    private void commit(HttpServletRequest request, HttpServletResponse response)
            throws IOException, ServletException {
        StringWriter body = new StringWriter();
        catalog.service(request, new HttpServletResponseWrapper(response) {
            @Override
            public PrintWriter getWriter() {
                return new PrintWriter(body);
            }
        });
        long every = setting("drop-every", 0);
        long count = every > 0 && response.getStatus() == 200 ? commits.incrementAndGet() : -1;
        if (count < 0 || count % every != 0) {
            response.getWriter().write(body.toString());
            return;
        }
        System.out.println("dropped a reply");
        // Jetty takes -1 as the order to close the connection.
        response.sendError(count / every % 2 == 0 ? -1 : 502);
    }

    private static HttpServletRequest withoutPrefix(HttpServletRequest request) {
        return new HttpServletRequestWrapper(request) {
            @Override
            public String getRequestURI() {
                return "/v1/" + super.getRequestURI().substring(PREFIX.length());
            }
        };
    }

    private long tokenSeconds() throws IOException {
        return setting("token-seconds", 3600);
    }

    private long setting(String name, long otherwise) throws IOException {
        Path file = folder.resolve(name);
        return Files.exists(file) ? Long.parseLong(Files.readString(file)) : otherwise;
    }

    private static void answer(HttpServletResponse response, int status, String json) throws IOException {
        response.setStatus(status);
        response.setContentType("application/json");
        response.getWriter().write(json.replace('\'', '"'));
    }
}
