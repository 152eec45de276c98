import java.net.HttpURLConnection;
import java.net.URL;

/** Calls a URL for ever, as a service does, and prints how each call ended. */
public class Loop {
    public static void main(String[] args) throws Exception {
        for (;; Thread.sleep(50)) {
            try {
                HttpURLConnection call = (HttpURLConnection) new URL(args[0]).openConnection();
                System.out.println(call.getResponseCode());
                call.disconnect();
            } catch (Exception failure) {
                System.out.println(failure);
            }
        }
    }
}
