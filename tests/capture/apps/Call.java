import org.apache.hc.client5.http.impl.classic.BasicHttpClientResponseHandler;
import org.apache.http.impl.client.BasicResponseHandler;

/** Calls a URL twice with each of Apache HttpClient 4 and 5, with a new client every time. */
public class Call {
    public static void main(String[] args) throws Exception {
        for (int i = 0; i < 2; i++) {
            try (var client = org.apache.http.impl.client.HttpClients.createDefault()) {
                var request = new org.apache.http.client.methods.HttpPost(args[0]);
                System.out.println(client.execute(request, new BasicResponseHandler()));
            }
            try (var client = org.apache.hc.client5.http.impl.classic.HttpClients.createDefault()) {
                var request = new org.apache.hc.client5.http.classic.methods.HttpPost(args[0]);
                System.out.println(client.execute(request, new BasicHttpClientResponseHandler()));
            }
        }
    }
}
