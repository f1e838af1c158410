/** Runs the manual's recipe, and prints what it reads. */
final class Check {
  public static void main(String[] arguments) throws Exception {
    var row = Seawall.read("prices", "a b/c").orElseThrow().getAsJsonObject();
    System.out.println(row.get("price").getAsBigDecimal());
    System.out.println(Seawall.read("prices", "none"));
    try {
      Seawall.read("nothing", "1");
    } catch (java.io.IOException error) {
      System.out.println(error.getMessage());
    }
  }
}
